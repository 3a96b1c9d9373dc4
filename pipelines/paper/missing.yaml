# Table II, on any data. The paper's missing rate removes channels; the rest of the field removes whole views.
#   fusion-engine sweep pipelines/paper/missing.yaml --data PATH
extends: linear.yaml
evaluate:
  corruptions:
    - {name: remove_channels, rate: 0.1}
    - {name: remove_channels, rate: 0.3}
    - {name: remove_channels, rate: 0.5}
    - {name: missing_views, rate: 0.1}
    - {name: missing_views, rate: 0.3}
    - {name: missing_views, rate: 0.5}
sweep:
  seeds: [0, 1, 2, 3, 4]
  scores: [accuracy, corruptions]
  variants:
    ETMC: {divergence: kl}
    α=2.0 γ=0.5: {divergence: {name: phd, alpha: 2.0, gamma: 0.5}}
    α=1.1 γ=1.8: {divergence: {name: phd, alpha: 1.1, gamma: 1.8}}
    α=1.5 γ=0.8: {divergence: {name: phd, alpha: 1.5, gamma: 0.8}}
    α=1.6 γ=0.5: {divergence: {name: phd, alpha: 1.6, gamma: 0.5}}
  tune:  # as in ablation.yaml
    train.divergence_weight: [0.01, 0.1, 1, 10, 100]
  tune_seeds: 2
