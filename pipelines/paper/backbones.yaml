# Table X: each backbone clusters Caltech101-20. UNet and Mamba have no pretrained weights.
#   fusion-engine sweep pipelines/paper/backbones.yaml --data PATH
# Mamba needs the `mamba` extra.
extends: caltech101_20.yaml
# The paper's views are RGB and depth. Caltech has no depth, so these are the image at two sizes.
views:
  large: {source: image, encoder: {name: timm, frozen: true, size: 224}}
  small: {source: image, encoder: {name: timm, frozen: true, size: 112}}
sweep:
  seeds: [0, 1, 2, 3, 4]
  variants:
    ResNet50: {views.large.encoder.model: resnet50, views.small.encoder.model: resnet50}
    UNet: {views.large.encoder.name: unet, views.small.encoder.name: unet}
    DenseNet: {views.large.encoder.model: densenet121, views.small.encoder.model: densenet121}
    ViT: {views.large.encoder.model: vit_small_patch16_224, views.small.encoder.model: vit_small_patch16_224}
    Mamba: {views.large.encoder.name: mamba, views.small.encoder.name: mamba}
