"""A table that only describes samples which lie elsewhere, such as the labels of a folder of images."""

from pathlib import Path

import numpy as np

from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.table_file import Tables


def read_tags(path: Path) -> dict[str, np.ndarray]:
    """Return the text (N,) of each of the roles id, label, group, sequence and split that the table fills."""
    return Tables(TableOptions(time="none")).stream(path).tags
