# Clusters any data, with every default. Labels, if the data has them, only score the result.
#   fusion-engine run pipelines/cluster.yaml --data PATH --set clusters=7
# Without `clusters`, the engine chooses the number and says why.
version: 1
task: cluster
