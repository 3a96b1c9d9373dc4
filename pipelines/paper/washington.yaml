# linear.yaml on the crops of the Washington RGB-D Object Dataset, read as in ../washington_rgbd.yaml.
#   fusion-engine sweep pipelines/paper/ablation.yaml --data PATH --set extends=pipelines/paper/washington.yaml
extends: linear.yaml
data:
  reader:
    name: image_folder
    size: 128
    pattern: '_(?P<group>\d+)_\d+_(?P<view>crop|depthcrop)\.png$'
    views: {crop: rgb, depthcrop: depth}
  split: {test: [2]}
