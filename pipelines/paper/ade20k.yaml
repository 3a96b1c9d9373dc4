# ADE20K's ten commonest scene types; the paper doesn't list its ten. PATH is ADEChallengeData2016.
#   fusion-engine run pipelines/paper/ade20k.yaml --data PATH     the paper's best setting
#   fusion-engine sweep pipelines/paper/ade20k.yaml --data PATH   its rows of Table III
extends: method.yaml
data:
  reader: {name: ade20k, most_common: 10, leave_out: [misc]}
# ADE20K has no depth, and the paper doesn't say where its own came from. A second backbone stands in.
views:
  rgb: {}
  second: {source: rgb, encoder: {name: timm, model: densenet121}}
divergence: {alpha: 2.0, gamma: 0.5}
sweep:
  grid:
    divergence:
      - kl
      - {name: phd, alpha: 1.1, gamma: 1.8}
      - {name: phd, alpha: 1.5, gamma: 0.8}
      - {name: phd, alpha: 1.6, gamma: 1.0}
      - {name: phd, alpha: 2.0, gamma: 1.5}
      - {name: phd, alpha: 2.0, gamma: 0.5}
