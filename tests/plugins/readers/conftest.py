import os
import shlex
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from fusion_engine.components.importing import import_data
from fusion_engine.pipeline.loading import import_settings, overrides_from


@pytest.fixture
def read(tmp_path_factory):
    """Imports a source with the reader that recognises it, given these options."""

    def imported(source, skip_bad=False, **options):
        return import_data(source, tmp_path_factory.mktemp("imported") / "s", options, skip_bad=skip_bad)

    return imported


@pytest.fixture(scope="session")
def pasted():
    """The reader's options that each line of a question gives, when it is pasted into a shell."""

    def options(question):
        lines = [shlex.split(line, comments=True) for line in str(question).splitlines()[1:]]
        assert all(set(words[::2]) == {"--set"} for words in lines)
        return [import_settings(overrides_from(words[1::2]))[0] for words in lines]

    return options


@pytest.fixture(scope="session")
def became():
    """The names, or else the count, that a store's account has for each role or reason."""

    def entries(store, unit, side="left_out"):
        return {use: of["names"] or of["count"] for use, of in store.info["account"][unit][side].items()}

    return entries


@pytest.fixture(scope="session")
def frames():
    """Six small pairs of colour and depth: real Kinect frames where they are at hand, else generated."""
    folder = Path(os.environ.get("FUSION_ENGINE_DATA", ""), "rgbd/seven_scenes")
    if folder.is_dir():
        pairs = zip(sorted(folder.glob("*.color.jpg")), sorted(folder.glob("*.depth.png")), strict=True)
        return [tuple(np.asarray(Image.open(file))[::10, ::10].copy() for file in pair) for pair in pairs][
            ::2
        ]
    random, ramp = np.random.default_rng(0), np.arange(64)[:, None]
    return [
        (
            (random.integers(0, 8, (48, 64, 3)) + ramp + 20 * n).astype(np.uint8),
            random.integers(800, 3600, (48, 64), np.uint16) * (random.random((48, 64)) > 0.1),
        )
        for n in range(6)
    ]


@pytest.fixture(scope="session")
def shrunk():
    """What Pillow makes of an image or its file at a stored size."""

    def resize(source, size=16, mode=None):
        image = Image.fromarray(source) if isinstance(source, np.ndarray) else Image.open(source)
        method = Image.Resampling.NEAREST if image.mode[0] in "IF" else Image.Resampling.BILINEAR
        return np.asarray((image.convert(mode) if mode else image).resize((size, size), method))

    return resize


@pytest.fixture(scope="session")
def save_v73():
    """Writes variables as MATLAB's -v7.3 does. Lists are cells, and dicts are structs."""
    numbers = count()

    def put(group, name, value):
        if isinstance(value, list):
            references = [put(group.file.require_group("#refs#"), str(next(numbers)), v).ref for v in value]
            return group.create_dataset(name, data=np.array([references], h5py.ref_dtype))
        if isinstance(value, str):
            node = group.create_dataset(name, data=np.array([[ord(c)] for c in value], np.uint16))
            node.attrs["MATLAB_class"] = np.bytes_("char")
        elif isinstance(value, dict):
            node = group.create_group(name)
            for field, inner in value.items():
                put(node, field, inner)
        elif sparse.issparse(value):
            node, matrix = group.create_group(name), sparse.csc_array(value)
            node.attrs["MATLAB_sparse"], node["jc"] = matrix.shape[0], matrix.indptr.astype(np.uint64)
            if matrix.nnz:
                node["data"], node["ir"] = matrix.data, matrix.indices.astype(np.uint64)
        else:
            node = group.create_dataset(name, data=np.atleast_2d(value).T)
        return node

    def save(path, variables):
        with h5py.File(path, "w", userblock_size=512) as root:
            for name, value in variables.items():
                put(root, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(116) + bytes(8) + bytes.fromhex("0002494D"))
        return path

    return save
