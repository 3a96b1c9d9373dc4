# Table VII and Fig. 3: 4,000 MNIST digits, as a store or a folder for each digit. Labels only score the result.
#   fusion-engine run pipelines/paper/mnist.yaml --data PATH
version: 1
task: cluster
learner: network
clusters: 10
# ImageNet backbones do poorly on digits, so the views are gradient histograms at two scales.
views:
  fine: {source: image, encoder: {name: hog, cell: 3, deskew: true}}
  coarse: {source: image, encoder: {name: hog, cell: 5, deskew: true}}
train: {crop: 1}
