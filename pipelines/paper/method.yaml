# KPHD-Net as the paper describes it, for any data: every remedy that the engine adds is off.
#   fusion-engine run pipelines/paper/method.yaml --data PATH
# The other files here extend it. docs/results.md has their commands, and says where they depart from the paper.
version: 1
task: classify
learner: network
encoders:
  colour: {name: timm, model: resnet50}
  depth: {name: timm, model: resnet50}
  grey: {name: timm, model: resnet50}
  vector: identity  # a linear head, as in TMC's code for feature files
head: softplus
pseudo_view: true
pseudo_hidden: 0
divergence: {name: phd, alpha: 2.0, gamma: 0.5}
rule: simplified_dst
filter: kalman
gate: false
cross_check: false
sentinels: false
check_columns: false
check_stuck: false
weigh_views: false
calibrate: false
novelty: false
folds: 1
train:
  divergence_weight: 1
  weight_decay: 0.01
  drop_views: 0
  swap_views: 0
  balance: false
  patience: null
