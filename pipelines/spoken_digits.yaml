# Which digit was said? The recordings of the Free Spoken Digit Dataset (Jackson and contributors):
#   fusion-engine run pipelines/spoken_digits.yaml --data PATH
version: 1
task: classify
data:
  reader:
    name: sound_folder
    files: "{label}_{group}_*"  # 7_jackson_3.wav is take 3 of Jackson saying "seven"
    test: ["*_[0-4].wav"]
