# SUN RGB-D, 19 scene types. PATH holds the SUNRGBD folder and the toolbox's allsplit.mat.
#   fusion-engine run pipelines/paper/sun_rgbd.yaml --data PATH     the paper's best setting
#   fusion-engine sweep pipelines/paper/sun_rgbd.yaml --data PATH   its rows of Table III
extends: method.yaml
data:
  reader: sun_rgbd
divergence: {alpha: 2.0, gamma: 1.0}
sweep:
  grid:
    divergence:
      - kl
      - {name: phd, alpha: 1.1, gamma: 0.5}
      - {name: phd, alpha: 1.5, gamma: 0.5}
      - {name: phd, alpha: 1.6, gamma: 0.5}
      - {name: phd, alpha: 1.8, gamma: 0.8}
      - {name: phd, alpha: 2.0, gamma: 1.0}
