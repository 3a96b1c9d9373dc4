# What is the wearer doing? From a phone's and a watch's inertial sensors, as in Matey-Sanz et al. (2023).
# PATH is a folder per person of CSV recordings with a label column, or an .npz file whose rows are windows
# already. Whole people are held out for the test:
#   fusion-engine run pipelines/activity.yaml --data PATH
version: 1
task: classify
data:
  window: {length_s: 0.5, hop_s: 0.25}  # standing up and turning take little more than a second
filter: kalman  # it also learns which activities follow which
