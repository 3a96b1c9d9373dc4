# Table V: alpha against gamma when clustering Caltech101-20, with the paper's head and divergence weight.
#   fusion-engine sweep pipelines/paper/cluster_grid.yaml --data PATH
# Neither can change the graph's clusters, only where the network then puts the doubtful samples.
extends: caltech101_20.yaml
head: softplus
train: {divergence_weight: 1}
sweep:
  seeds: [0, 1, 2, 3, 4]
  grid:
    divergence.alpha: [1.1, 1.3, 1.7, 2.0]
    divergence.gamma: [0.5, 1.3, 2, 5, 10]
