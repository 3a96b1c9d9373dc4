# A classifier for any labelled data, with every default:
#   fusion-engine run pipelines/classify.yaml --data PATH
version: 1
task: classify
