# Table VI, on any data: Gaussian noise on the test rows, with images and columns counted as scaled to [0, 1].
#   fusion-engine sweep pipelines/paper/noise.yaml --data PATH
extends: linear.yaml
evaluate:
  corruptions:
    - {name: gaussian_noise, noise_std: 0.1, relative: true}     # variance 0.01
    - {name: gaussian_noise, noise_std: 0.1414, relative: true}  # variance 0.02
    - {name: gaussian_noise, noise_std: 0.1732, relative: true}  # variance 0.03
sweep:
  seeds: [0, 1, 2, 3, 4]
  scores: [accuracy, corruptions]
  variants:
    ETMC: {divergence: kl}
    α=1.5 γ=0.5: {divergence: {name: phd, alpha: 1.5, gamma: 0.5}}
    α=1.5 γ=1.3: {divergence: {name: phd, alpha: 1.5, gamma: 1.3}}
    α=1.5 γ=2.0: {divergence: {name: phd, alpha: 1.5, gamma: 2.0}}
    α=1.8 γ=0.5: {divergence: {name: phd, alpha: 1.8, gamma: 0.5}}
    α=1.8 γ=1.3: {divergence: {name: phd, alpha: 1.8, gamma: 1.3}}
    α=1.8 γ=2.0: {divergence: {name: phd, alpha: 1.8, gamma: 2.0}}
    α=2.0 γ=0.5: {divergence: {name: phd, alpha: 2.0, gamma: 0.5}}
    α=2.0 γ=1.3: {divergence: {name: phd, alpha: 2.0, gamma: 1.3}}
    α=2.0 γ=2.0: {divergence: {name: phd, alpha: 2.0, gamma: 2.0}}
  tune:  # as in ablation.yaml
    train.divergence_weight: [0.01, 0.1, 1, 10, 100]
  tune_seeds: 2
