# Table VIII and more, on any data: each variant changes one thing in the paper's method.
#   fusion-engine sweep pipelines/paper/ablation.yaml --data PATH
extends: linear.yaml
# The paper's alpha for ADE20K. At its alpha for the other sets, 2, Hölder is already symmetric.
divergence: {alpha: 1.7}
evaluate: {corruptions: []}
sweep:
  seeds: [0, 1, 2, 3, 4]
  scores: [accuracy, ece, error_auroc]
  baseline: KL (ETMC)
  variants:
    KL (ETMC): {divergence: kl}
    Hölder: {}
    symmetric Hölder: {divergence.name: symmetric_phd}
    Hölder (Dir): {prior: class_frequency}
    KL, no pseudo-view (TMC): {divergence: kl, pseudo_view: false}
    Hölder, no pseudo-view: {pseudo_view: false}
    Hölder, no filter: {filter: null}
    Hölder, ds_combine: {rule: ds_combine}
    Hölder, cumulative: {rule: cumulative}
    Hölder, average: {rule: average}
    Hölder, discounted: {rule: discounted}
  # The divergences differ in scale, so one weight for all would compare weights, not divergences.
  tune:
    train.divergence_weight: [0.01, 0.1, 1, 10, 100]
  tune_seeds: 2
