# The paper's method made quick, for any data: linear heads on fixed features, and a short training.
#   fusion-engine run pipelines/paper/linear.yaml --data PATH
# The studies extend this. To fine-tune as the paper does, give them --set extends=pipelines/paper/method.yaml.
extends: method.yaml
encoders:
  colour: &frozen {name: timm, model: resnet18, frozen: true, size: 96}
  depth: *frozen
  grey: *frozen
train: {epochs: 12, lr: 0.1}
