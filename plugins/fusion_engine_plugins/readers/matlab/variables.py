"""The variables of a MATLAB file of any version, as MATLAB shows them."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.errors import DataError

_HDF5_AT, _HDF5_MAGIC = 512, b"\x89HDF"
_LAZY_FROM_VALUES = 1 << 22


@dataclass(frozen=True)
class MatlabObject:
    """A string, categorical, table or other object. A file holds only a handle that MATLAB alone resolves."""

    kind: str


@dataclass(frozen=True)
class LazyMatrix:
    """A large matrix of a v7.3 file, whose rows are read when it is sliced. HDF5 holds its transpose."""

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    transposed: bool = False
    ndim = 2

    def transpose(self) -> "LazyMatrix":
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed)

    def __getitem__(self, rows: slice) -> np.ndarray:
        import h5py

        with h5py.File(self.path, "r") as file:
            return file[self.key][rows] if self.transposed else file[self.key][:, rows].T


def load_variables(path: Path, names: list[str] | None = None) -> dict[str, Any]:
    """Return matrices as arrays (dense, sparse or lazy), cells as lists and text as str.

    A struct's fields are variables named `struct.field`. An object, or a cell with one, is a
    `MatlabObject`. Anything else is None.
    """
    try:
        with path.open("rb") as file:
            file.seek(_HDF5_AT)
            is_hdf5 = file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC
        if is_hdf5:
            import h5py

            with h5py.File(path, "r") as root:
                keys = [key for key in root if key[0] != "#" and (names is None or key in names)]
                return _flattened({key: _from_hdf5(root[key], path) for key in keys})
        return _flattened({key: _from_scipy(value) for key, value in _before_v73(path, names).items()})
    # What these parsers raise on damaged bytes is of many types, and not documented.
    except Exception as error:
        raise DataError(
            f"{path} is damaged or is no MATLAB file ({type(error).__name__}: {error}). "
            "Download it again, or load and save it in MATLAB."
        ) from error


def _before_v73(path: Path, names: list[str] | None) -> dict[str, Any]:
    from scipy.io.matlab import MatReadWarning, loadmat, varmats_from_mat

    with warnings.catch_warnings(action="ignore", category=MatReadWarning):
        found = loadmat(path, variable_names=names, spmatrix=False)
    # SciPy calls every object "None", so that one replaces another. Their names are inside them.
    if found.pop("None", None) is not None:
        with path.open("rb") as file:
            objects = [loadmat(alone)["None"] for name, alone in varmats_from_mat(file) if name == "None"]
        found |= {value["s0"].item().decode(): value for value in objects}
    return {key: value for key, value in found.items() if not key.startswith("__")}


def _cell(items: list[Any]) -> Any:
    return next((item for item in items if isinstance(item, MatlabObject)), items)


def _flattened(variables: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in variables.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": inner for field, inner in _flattened(value).items()}
        else:
            flat[name] = value
    return flat


def _from_scipy(value: Any) -> Any:
    from scipy.io.matlab import MatlabFunction, MatlabOpaque

    if sparse.issparse(value):
        return _checked(value)
    if isinstance(value, MatlabOpaque):
        return MatlabObject(value[value.dtype.names[-2]].item().decode())
    if isinstance(value, MatlabFunction):
        return MatlabObject("function_handle")
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype.names:
        return (
            {name: _from_scipy(value[name].item()) for name in value.dtype.names} if value.size == 1 else None
        )
    if value.dtype == object:
        return _cell([_from_scipy(item) for item in value.ravel("F")])
    if value.dtype.kind == "U":
        return _text(value.ravel().tolist())
    return value if value.dtype.kind in "biuf" else None


def _from_hdf5(node: Any, path: Path) -> Any:
    if "MATLAB_object_decode" in node.attrs:
        return MatlabObject(np.bytes_(node.attrs.get("MATLAB_class", "object")).decode())
    if "MATLAB_sparse" in node.attrs:
        starts = node["jc"][()].astype(np.int64)
        values, rows = (node[key][()] if key in node else np.zeros(0, int) for key in ("data", "ir"))
        shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
        return _checked(sparse.csc_array((values, rows.astype(np.int64), starts), shape))
    if not hasattr(node, "dtype"):
        return {key: _from_hdf5(inner, path) for key, inner in node.items()}
    if node.attrs.get("MATLAB_empty"):
        return np.zeros((0, 0))
    if node.dtype == object:
        return _cell([_from_hdf5(node.file[reference], path) for reference in node[()].ravel()])
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return _text(["".join(map(chr, line)) for line in np.atleast_2d(node[()].T)])
    if node.dtype.kind not in "biuf" or node.ndim > 2:
        return None
    if node.size >= _LAZY_FROM_VALUES and min(node.shape) > 1:
        return LazyMatrix(path, node.name, node.shape[::-1], node.dtype)
    return np.atleast_2d(node[()].T)


def _checked(matrix: Any) -> Any:
    """Return a sparse matrix once its indices are known to be in range, which SciPy takes on trust."""
    matrix = sparse.csc_array(matrix)
    matrix.check_format()
    return matrix if matrix.dtype.kind in "biuf" else None


def _text(lines: list[str]) -> str | list[str]:
    return [line.rstrip() for line in lines] if len(lines) > 1 else "".join(lines)
