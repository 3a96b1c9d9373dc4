# KPHD-Net on ScanNet: which of 21 kinds of room is this, from colour and depth?
#   fusion-engine run pipelines/scannet_kphd.yaml --data PATH
# PATH holds scans/ and the official split lists. The `val` list is the test set, and validation takes
# whole spaces from `train`. Without --data, the `sample:` block runs the same path on generated rooms.
version: 1
task: classify
learner: network
data:
  reader: {name: scannet, every: 100, scene_types: 21}
views:
  rgb: {encoder: {name: timm, model: resnet50, frozen: false}}
  depth: {encoder: {name: timm, model: resnet50, frozen: false}}
head: softplus
pseudo_view: true
divergence: {name: phd, alpha: 2.0, gamma: 0.5}
rule: simplified_dst
filter: kalman
train: {epochs: 30, batch_size: 32}

sample:
  data:
    reader: {every: 1, size: 72}
  views:
    rgb: {encoder: {frozen: true, size: 64}}
    depth: {encoder: {frozen: true, size: 64}}
