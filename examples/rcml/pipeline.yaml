# RCML against the same model without its loss, clean and conflictive: on generated data, or with --data PATH on yours.
#   fusion-engine sweep examples/rcml/pipeline.yaml
version: 1
task: classify
loss: rcml
rule: average
divergence: kl
pseudo_view: false
# The engine's own remedies for conflict are off, since they would hide what the loss does.
gate: false
cross_check: false
weigh_views: false
calibrate: false
novelty: false
filter: null
folds: 1
train: {drop_views: 0}
evaluate: {corruptions: [conflictive_views]}
sweep:
  splits: 10
  scores: [accuracy, corruptions, ece, error_auroc]
  focus: RCML
  variants:
    without its loss: {loss: evidential}
    RCML: {}
sample:
  data: {reader: table}
