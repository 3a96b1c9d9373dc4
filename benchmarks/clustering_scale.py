"""Time and memory to cluster 200,000 generated samples: `python -m benchmarks.clustering_scale [SAMPLES]`."""

import resource
import sys

import numpy as np

from benchmarks.common import print_table, seconds
from fusion_engine.estimators.clusterer import FusionClusterer
from fusion_engine.evaluation.metrics import clustering_accuracy

VIEWS, WIDTH, CLUSTERS, SPREAD = 3, 64, 20, 2.0


def main() -> None:
    samples, rng = int(sys.argv[1]) if sys.argv[1:] else 200_000, np.random.default_rng(0)
    shares = np.geomspace(1, 20, CLUSTERS)
    truth = rng.choice(CLUSTERS, samples, p=shares / shares.sum())
    centres = rng.standard_normal((VIEWS, CLUSTERS, WIDTH), np.float32)
    views = [own[truth] + SPREAD * rng.standard_normal((samples, WIDTH), np.float32) for own in centres]
    model = FusionClusterer(CLUSTERS, random_state=0, device="cpu")
    taken_s = seconds(lambda: model.fit(views))
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
    row = [
        samples,
        f"{taken_s:.0f}",
        f"{peak_bytes / 1e9:.2f}",
        f"{clustering_accuracy(truth, model.labels_):.1%}",
    ]
    print_table(["Generated samples", "Seconds", "Peak GB", "CA"], [row])


if __name__ == "__main__":
    main()
