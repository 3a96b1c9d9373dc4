#!/bin/sh
# Terrain recognition from a Husky's raw CSV files, from import to replay: terrain.sh BOREAL_FOLDER [OUT]
#
# The folder holds <TERRAIN>/imu_NN.csv and pro_NN.csv, as in BorealTC's data/borealtc
# (LaRocque et al., IROS 2024, https://github.com/norlab-ulaval/BorealTC).
set -eu
data=${1:?Give the folder of recordings.}
out=${2:-terrain}
pipeline=$(dirname "$0")/../../pipelines/terrain.yaml

fusion-engine import "$data" "$out/husky.zarr" --set window.length_s=1 --set window.hop_s=0.5
fusion-engine run "$pipeline" --data "$out/husky.zarr" --out "$out/run"
fusion-engine export "$out/run" "$out/export"

# The raw files again, as the robot would meet them, with the accelerometer failing for five seconds.
fusion-engine replay "$out/export" "$data" --drop imu_acc@5:10 --out "$out/estimates.csv"
