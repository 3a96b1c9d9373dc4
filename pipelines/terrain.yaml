# What is the robot driving on? From its inertial unit and its wheels, as in BorealTC (LaRocque et al., 2024).
# PATH is a folder per terrain of CSV recordings or bags, or an .npz file whose rows are windows already:
#   fusion-engine run pipelines/terrain.yaml --data PATH
version: 1
task: classify
data:
  window: {length_s: 1.0, hop_s: 0.5}  # a second holds several readings of even a slow wheel encoder
filter:
  name: kalman
  recovery_s: 30  # lower it to notice new ground sooner, at some cost in steadiness
