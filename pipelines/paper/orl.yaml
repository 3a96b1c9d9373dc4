# Table VII and Fig. 3: the ORL faces, a folder for each of 40 people. Labels only score the result.
#   fusion-engine run pipelines/paper/orl.yaml --data PATH
version: 1
task: cluster
learner: network
clusters: 40
