# Table IX, on any data: the Hölder divergence's alpha against its gamma.
#   fusion-engine sweep pipelines/paper/grid.yaml --data PATH
extends: linear.yaml
evaluate: {corruptions: []}
sweep:
  seeds: [0, 1, 2, 3, 4]
  grid:
    divergence.alpha: [1.1, 1.3, 1.5, 1.7, 2.0, 2.5]
    divergence.gamma: [0.5, 0.8, 1.0, 1.3, 1.5, 2.0]
