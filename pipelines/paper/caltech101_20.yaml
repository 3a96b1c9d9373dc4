# Table VII and Fig. 3: Caltech101-20, a folder for each class. Labels only score the result.
#   fusion-engine run pipelines/paper/caltech101_20.yaml --data PATH
version: 1
task: cluster
learner: network
clusters: 20
# The pattern picks the subset, so PATH may hold all 101 classes.
data:
  reader:
    name: image_folder
    pattern: "^(Faces|Leopards|Motorbikes|binocular|brain|camera|car_side|dollar_bill|ferry|garfield|hedgehog|\
      pagoda|rhino|snoopy|stapler|stop_sign|water_lilly|windsor_chair|wrench|yin_yang)/"
