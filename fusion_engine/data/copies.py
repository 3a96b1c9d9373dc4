"""Knows rows by their content."""

import hashlib

import numpy as np

from fusion_engine.data.dataset import Dataset


def row_digests(data: Dataset) -> dict[str, np.ndarray]:
    """Return arrays of integers by which these rows can be known again, in any order and any file."""
    digests = {}
    for name, view in data.views.items():
        found = np.zeros(len(view), np.int64)
        for start in range(0, len(view), 1024):
            rows = np.arange(start, min(start + 1024, len(view)))
            hashed = b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in view.read(rows))
            found[rows] = np.frombuffer(hashed, np.int64)
        digests[name] = found
    return digests
