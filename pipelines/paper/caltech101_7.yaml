# Table VII and Fig. 3: Caltech101-7, a folder for each class. Labels only score the result.
#   fusion-engine run pipelines/paper/caltech101_7.yaml --data PATH
version: 1
task: cluster
learner: network
clusters: 7
# The pattern picks the subset, so PATH may hold all 101 classes.
data:
  reader:
    name: image_folder
    pattern: ^(Faces|Motorbikes|dollar_bill|garfield|snoopy|stop_sign|windsor_chair)/
