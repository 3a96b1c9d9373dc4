# Table X: each backbone clusters Caltech101-20. UNet and Mamba have no pretrained weights.
#   fusion-engine sweep pipelines/paper/backbones.yaml --data PATH
# Mamba needs the `mamba` extra.
extends: caltech101_20.yaml
views: {image: {}}
sweep:
  seeds: [0, 1, 2, 3, 4]
  variants:
    ResNet50: {views.image.encoder: {name: timm, model: resnet50, frozen: true}}
    UNet: {views.image.encoder: {name: unet, frozen: true}}
    DenseNet: {views.image.encoder: {name: timm, model: densenet121, frozen: true}}
    ViT: {views.image.encoder: {name: timm, model: vit_small_patch16_224, frozen: true}}
    Mamba: {views.image.encoder: {name: mamba, frozen: true}}
