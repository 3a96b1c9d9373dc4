# ScanNet, 21 kinds of room. PATH holds scans/ and the official split lists.
#   fusion-engine run pipelines/paper/scannet.yaml --data PATH     the paper's best setting
#   fusion-engine sweep pipelines/paper/scannet.yaml --data PATH   its rows of Table III
extends: method.yaml
data:
  reader: {name: scannet, every: 100, scene_types: 21}
divergence: {alpha: 1.6, gamma: 0.5}
sweep:
  grid:
    divergence:
      - kl
      - {name: phd, alpha: 1.1, gamma: 0.5}
      - {name: phd, alpha: 1.5, gamma: 0.5}
      - {name: phd, alpha: 1.6, gamma: 0.5}
      - {name: phd, alpha: 2.0, gamma: 8.0}
      - {name: phd, alpha: 2.0, gamma: 0.5}
