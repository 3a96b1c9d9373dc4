"""Accuracy on spoken digits and on depth crops as point clouds, and what a reading costs.

python -m benchmarks.sounds_and_clouds
"""

import json
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy.signal import resample_poly

from benchmarks.common import data_folder, print_table
from fusion_engine import FusionClassifier, PointCloud, Sound, export_model, load
from fusion_engine.data.sound_files import read_sound
from fusion_engine.runtime import LiveFusion

PIPELINE = Path(__file__).parents[1] / "pipelines" / "spoken_digits.yaml"
# The Kinect's, in pixels. The crops don't say where in the frame they were, so each is put at its centre.
FOCAL_LENGTH = 570.3
Row = tuple[str, str]


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(30):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return f"{1e3 * median(times):.1f} ms"


def digits(scratch: Path) -> Iterator[Row]:
    """Test on takes 0 to 4."""
    folder, run = data_folder() / "audio" / "spoken_digits", scratch / "run"
    command = ["fusion-engine", "run", PIPELINE, "--data", folder, "--out", run, "--cache", scratch / "cache"]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    metrics = json.loads((run / "metrics.json").read_text())["test"]
    yield f"Spoken digits, from the folder ({metrics['samples']} files)", f"{100 * metrics['accuracy']:.1f}%"
    model, files = load(run), sorted(folder.glob("*_[0-4].wav"))
    clips, labels = list(map(read_sound, files)), np.array([file.name[0] for file in files])
    later = [Sound(np.pad(resample_poly(clip.samples, 441, 80), 44_100), 44_100) for clip in clips]
    right = model.predict({"audio": later}).astype(str) == labels
    yield "The same model on those files at 44.1 kHz, with 2 s of silence", f"{100 * right.mean():.1f}%"
    export_model(model, scratch / "export")
    live, second = LiveFusion(scratch / "export"), np.resize(clips[0].samples, 8000)

    def step(sound: Sound) -> np.ndarray:
        live.reset()
        live.push("audio", sound, 0)
        return live.estimate(0).probability

    apart = np.abs(model.predict_proba({"audio": clips}) - list(map(step, clips))).max()
    yield "Largest difference between a live and a batch probability", f"{apart:.0e}"
    yield "A live step on 1 s of sound at 8 kHz", milliseconds(lambda: step(Sound(second, 8000)))


def back_projected(file: Path) -> np.ndarray:
    depth_m = np.asarray(Image.open(file)) / 1000
    down, right = np.indices(depth_m.shape) - (np.array(depth_m.shape)[:, None, None] - 1) / 2
    return np.stack([right * depth_m / FOCAL_LENGTH, down * depth_m / FOCAL_LENGTH, depth_m], -1)[depth_m > 0]


def clouds() -> Iterator[Row]:
    """Train on videos 1 and 4, and test on video 2, with five seeds."""
    files = sorted((data_folder() / "rgbd" / "washington").rglob("*_depthcrop.png"))
    labels, videos = np.array([(file.parent.name, file.name.split("_")[2]) for file in files]).T
    points, test = np.array([PointCloud(back_projected(file)) for file in files]), videos == "2"
    random = np.random.default_rng(0)
    halves = [PointCloud(random.permutation(cloud.points)[::2]) for cloud in points[test]]
    for title, groups in {"with the videos as groups": videos[~test], "without groups": None}.items():
        models = [FusionClassifier(random_state=seed) for seed in range(5)]
        for model in models:
            model.fit({"cloud": points[~test]}, labels[~test], groups=groups)
        for name, tested in {
            f"Washington's depth crops as clouds, {title}": points[test],
            "The same models on a random half of each cloud's points": halves,
        }.items():
            scores = [100 * model.score({"cloud": tested}, labels[test]) for model in models]
            yield name, f"{np.mean(scores):.1f}% ({min(scores):.1f} to {max(scores):.1f})"
    for count in (5000, 130_000, 1_000_000):
        cloud = PointCloud(random.normal(size=(count, 4)).astype(np.float32))
        yield f"Describing a cloud of {count:,} generated points", milliseconds(cloud.row)


def main() -> None:
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as scratch:
        print_table(["", "Result"], (row for rows in (clouds(), digits(Path(scratch))) for row in rows))


if __name__ == "__main__":
    main()
