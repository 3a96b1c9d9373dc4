# Table VII and Fig. 3: MSRC-v1, a folder for each of its seven classes. Labels only score the result.
#   fusion-engine run pipelines/paper/msrc_v1.yaml --data PATH
version: 1
task: cluster
learner: network
clusters: 7
