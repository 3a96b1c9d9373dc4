# Which object is this? Colour and depth crops of the Washington RGB-D Object Dataset (Lai et al., ICRA 2011),
# in a folder per object:
#   fusion-engine run pipelines/washington_rgbd.yaml --data PATH
version: 1
task: classify
data:
  reader:
    name: image_folder
    size: 128  # the crops have under 100 pixels a side
    # apple_1_2_16_crop.png is frame 16 of video 2.
    pattern: '_(?P<group>\d+)_\d+_(?P<view>crop|depthcrop)\.png$'
    views: {crop: rgb, depthcrop: depth}
  # Neighbouring frames are nearly identical, so the test is a camera angle that training never sees.
  split: {test: [2]}
views:
  rgb: {encoder: {name: timm, model: vit_small_patch14_dinov2, frozen: true, size: 112}}
  depth: {encoder: {name: timm, model: vit_small_patch14_dinov2, frozen: true, size: 112}}
