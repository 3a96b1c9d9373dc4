"""Filtering 1,000 sequences, against a filterpy filter for each: `python -m benchmarks.filtering`."""

import numpy as np
import torch
from filterpy.kalman import KalmanFilter

from benchmarks.common import print_table, side_by_side
from fusion_engine.components import Timeline, create
from fusion_engine.opinion import Opinion

SEQUENCES, STEPS, CLASSES = 1000, 50, 5
PROCESS_NOISE = 0.05


def literal_filter(belief: np.ndarray, noise: np.ndarray, dt_s: np.ndarray) -> np.ndarray:
    """Return one sequence's filtered beliefs (T, K), given each reading's variance and time step."""
    classes = belief.shape[1]
    kalman = KalmanFilter(dim_x=classes, dim_z=classes)
    kalman.H = np.eye(classes)
    kalman.P *= 1e8
    filtered = []
    for reading, variance, gap_s in zip(belief, noise, dt_s, strict=True):
        kalman.predict(Q=PROCESS_NOISE * gap_s)
        kalman.update(reading, R=variance)
        filtered.append(kalman.x[:, 0])
    return np.array(filtered)


def main() -> None:
    random = np.random.default_rng(0)
    opinions = Opinion.from_evidence(random.gamma(1, 5, (SEQUENCES * STEPS, CLASSES)).astype(np.float32))
    sequence = np.arange(SEQUENCES).repeat(STEPS)
    stamp_ns = random.integers(10**8, 10**9, len(sequence)).cumsum()
    # No decay, so that the baseline can be the plain textbook filter. The engine's work is the same.
    module = create("filter", "kalman", process_noise=PROCESS_NOISE, decay_s=1e9).build(CLASSES)

    def literal() -> np.ndarray:
        noise = 1.1 + opinions.uncertainty - opinions.probability.square().sum(-1)
        columns = opinions.belief.numpy(), noise.numpy(), np.diff(stamp_ns, prepend=0) / 1e9
        each = zip(*(np.split(column, SEQUENCES) for column in columns), strict=True)
        return np.concatenate([literal_filter(*rows) for rows in each])

    def engine() -> np.ndarray:
        return module.run(opinions, Timeline.of(sequence, stamp_ns)).belief.numpy()

    np.testing.assert_allclose(engine(), literal(), atol=1e-5)
    slow, fast = side_by_side(literal, engine, repeats=5)
    print_table(
        ["Sequences, steps, classes", "filterpy (ms)", "Engine (ms)", "Speed-up"],
        [[(SEQUENCES, STEPS, CLASSES), f"{slow * 1e3:.0f}", f"{fast * 1e3:.1f}", f"{slow / fast:.0f}×"]],
    )
    print(f"On {torch.get_num_threads()} thread(s). The opinions are generated.")


if __name__ == "__main__":
    main()
