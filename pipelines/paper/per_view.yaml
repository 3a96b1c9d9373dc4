# Algorithm 1, step 3, on any data: a search for the alpha and gamma of the fusion, and of each view.
#   fusion-engine sweep pipelines/paper/per_view.yaml --data PATH
extends: linear.yaml
evaluate: {corruptions: []}
sweep:
  seeds: [0, 1, 2]
  draws: 40
  search:
    divergence.alpha: {low: 1.1, high: 2.5}
    divergence.gamma: {low: 0.5, high: 2.0}
    views.*.divergence.alpha: {low: 1.1, high: 2.5}
    views.*.divergence.gamma: {low: 0.5, high: 2.0}
