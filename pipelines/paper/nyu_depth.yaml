# NYU Depth V2, ten scene types. PATH holds nyu_depth_v2_labeled.mat and splits.mat.
#   fusion-engine run pipelines/paper/nyu_depth.yaml --data PATH     the paper's best setting
#   fusion-engine sweep pipelines/paper/nyu_depth.yaml --data PATH   its rows of Table III
extends: method.yaml
data:
  reader: nyu_depth
divergence: {alpha: 2.0, gamma: 5.0}
sweep:
  grid:
    divergence:
      - kl
      - {name: phd, alpha: 1.1, gamma: 2.0}
      - {name: phd, alpha: 1.5, gamma: 5.0}
      - {name: phd, alpha: 1.6, gamma: 5.0}
      - {name: phd, alpha: 2.0, gamma: 8.0}
      - {name: phd, alpha: 2.0, gamma: 5.0}
