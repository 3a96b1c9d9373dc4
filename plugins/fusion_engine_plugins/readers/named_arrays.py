"""Turns a collection of named arrays into samples, whichever format holds them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import listed, unknown
from fusion_engine.basics.sound import Sound
from fusion_engine.components import (
    SAMPLE,
    AmbiguousError,
    DataError,
    Part,
    Plan,
    Rows,
    Tally,
    ViewSpec,
    Window,
)
from fusion_engine.data.arrays import as_view, refuse_swapped_axes
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.plan import PIECE_BYTES
from fusion_engine.data.sensor_lists import cloud_view, names_a_cloud
from fusion_engine.data.sound_files import SampleRate
from fusion_engine.data.sources import NoSamplesError, reworded, scored_split
from fusion_engine.data.store.chunks import row_bytes
from fusion_engine_plugins.readers.columns import ColumnReader, field_of
from fusion_engine_plugins.readers.naming import LABEL_NAME, by_split, without_split


class Header(NamedTuple):
    """An array's shape and type. One of objects can't be read."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Arrays(Protocol):
    headers: Mapping[str, Header]

    def whole(self, key: str) -> np.ndarray: ...

    def pieces(self, key: str, rows: int) -> Iterator[np.ndarray]:
        """Give the array so many rows at a time."""


class _Block(NamedTuple):
    """The samples of a file, or of one of its splits: the array of each view, and the other fields."""

    views: dict[str, ViewSpec]
    fields: dict[str, Any]
    rows: int


class NamedArrayReader(ColumnReader):
    """Reads `view_<name>` arrays, with optional y, class_names, sequence, stamp, group, split and ids."""

    format_1_options: ClassVar[dict[str, Any]] = {"channels_first": False}
    views: list[str] | None = Field(
        None,
        description="The arrays that are views; by default those named view_*, else all but the flat ones.",
    )
    labels: str | None = Field(
        None, description='The array of labels, or "none"; by default y, labels, gt or the like.'
    )
    channels_first: bool | dict[str, bool] | None = Field(
        None,
        description="Whether series are (samples, channels, steps), for all views or by name. By default "
        "steps come first, and a series that looks otherwise is refused.",
    )

    points: list[str] | None = Field(
        None,
        description="The views that are point clouds (samples, points, 3+), padded with NaN or zeros. By "
        "default those whose names end in cloud, points or lidar.",
    )
    sample_rates_hz: dict[str, SampleRate] = Field(
        {}, description="The views that are clips of sound (samples, steps[, channels]), each with its rate."
    )

    @abstractmethod
    def opened(self, path: Path) -> AbstractContextManager[Arrays]:
        """Give the arrays at `path`. Whatever is wrong with them is a `DataError`."""

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        try:
            with self.opened(path) as arrays:
                return self._plan(path, arrays)
        except DataError as error:
            raise reworded(error, lambda text: text if str(path) in text else f"{path}: {text}") from error

    def _plan(self, path: Path, arrays: Arrays) -> Plan:
        headers = arrays.headers
        keys = [key for key in headers if not {key, without_split(key)[0]} & set(self.leave_out)]
        splits = _blocks_of(keys)
        views = self._view_names({name: headers[key] for name, key in next(iter(splits.values())).items()})
        class_names = self._read(arrays, "class_names") if "class_names" in keys else None
        roles = {} if class_names is None else {"class_names": "names of the classes"}
        blocks = []
        specs: dict[str, ViewSpec] = {}
        for split, named in splits.items():
            if lacking := set(views) - set(named):
                raise DataError(f"not every split has {listed(sorted(lacking))}. Save it for each.")
            for name in views:
                specs[name] = self._spec(name, headers[named[name]], specs.get(name))
            columns = self._columns([name for name in named if name not in views])
            count = self._count({name: headers[named[name]] for name in (*views, *columns.values())})
            fields = {
                field: self._field(field, name, self._read(arrays, named[name]), class_names)
                for field, name in columns.items()
            }
            if split is not None:
                fields["split"] = np.full(count, scored_split(split, splits))
            blocks.append(_Block({named[name]: specs[name] for name in views}, fields, count))
            roles |= {named[name]: f"view {specs[name].name}" for name in views}
            roles |= {named[name]: field for field, name in columns.items()}
        self._refuse_unknown_names(list(specs.values()))
        order = self._checked_order(arrays, blocks[0])
        clouds = (
            {"points": names} if (names := [s.name for s in specs.values() if s.kind == "points"]) else {}
        )
        flat = [key for key in next(iter(splits.values())).items() if key[1] not in roles]
        spare = {
            name: arrays.whole(key).ravel()
            for name, key in flat
            if headers[key].shape in ((blocks[0].rows,), (blocks[0].rows, 1)) and headers[key].dtype != object
        }
        self.ask_about_people(spare, partial(self._load, path, blocks[:1]))
        total = sum(block.rows for block in blocks)
        return Plan(
            list(specs.values()),
            [Part(str(path), total, partial(self._load, path, blocks), files=(path,))],
            None if class_names is None else class_names.tolist(),
            settings=clouds if order is None else {"channels_first": order, **clouds},
            used_files={path: "arrays"},
            tallies=(
                self.tally(str(path), list(headers), roles, lambda key: _why_unused(headers[key])),
                Tally("row", str(path), total, {SAMPLE: total}),
            ),
        )

    def _refuse_unknown_names(self, specs: list[ViewSpec]) -> None:
        """New data may lack a cloud that an import recorded, but then no series is left unexplained."""
        names = [spec.name for spec in specs]
        is_unsaid = any(spec.kind == "series" and self._stated(spec.name) is None for spec in specs)
        for name in {*self.sample_rates_hz, *(self.points or []) * is_unsaid}.difference(names):
            raise DataError(unknown("view", name, names))

    def _view_names(self, headers: dict[str, Header]) -> list[str]:
        wide = [
            name
            for name, (shape, dtype) in headers.items()
            if len(shape) > 1 and dtype.kind not in "USTO" and name not in (self.labels, self.group)
            if not (LABEL_NAME.fullmatch(name) or field_of(name))
        ]
        names = self.views or [name for name in headers if name.startswith("view_")] or wide
        for name in names:
            if name not in headers or not headers[name].shape:
                raise DataError(unknown("array", name, (key for key in headers if headers[key].shape)))
        if not names:
            is_data = any(
                LABEL_NAME.fullmatch(n) or (h.shape and h.dtype == object) for n, h in headers.items()
            )
            raise (DataError if is_data else NoSamplesError)(
                "it holds no view. Save each as view_<name>, with one row per sample."
            )
        return names

    def _columns(self, names: list[str]) -> dict[str, str]:
        """Return the array that fills each field of `Rows`."""
        found = [name for name in names if LABEL_NAME.fullmatch(name) and name != self.group]
        if self.labels:
            found = [self.labels] * (self.labels != "none")
        if len(found) > 1:
            raise AmbiguousError(
                f"{listed(found)} could each be the labels.", {f"if {n} is": {"labels": n} for n in found}
            )
        if found and found[0] not in names:
            raise AmbiguousError(
                unknown("array", found[0], names), {"if this file has no labels": {"labels": "none"}}
            )
        others = self.column_names(name for name in names if name not in found or name == self.group)
        return dict.fromkeys(["labels"] * len(found), "".join(found)) | others

    def _count(self, headers: dict[str, Header]) -> int:
        lengths = {name: (*header.shape, 1)[0] for name, header in headers.items()}
        (count, _), *others = Counter(lengths.values()).most_common()
        if not others:
            return count
        cause = f"the arrays differ in their numbers of rows, {lengths}. Give one per sample."
        odd = [name for name, length in lengths.items() if length != count]
        if any(name.startswith("view_") or LABEL_NAME.fullmatch(name) for name in odd) or self.views:
            raise DataError(cause)
        raise AmbiguousError(cause, {f"if there are {count:,} samples": self.without(*odd)})

    def _read(self, arrays: Arrays, key: str) -> np.ndarray:
        if arrays.headers[key].dtype == object:
            raise AmbiguousError(
                f'"{key}" holds Python objects, which are never loaded. Save it with .astype(str).',
                {"to do without it": self.without(key)},
            )
        return arrays.whole(key)

    def _stated(self, view: str) -> bool | None:
        """Return whether the user says that a view's channels come first."""
        return self.channels_first.get(view) if isinstance(self.channels_first, dict) else self.channels_first

    def _spec(self, key: str, header: Header, earlier: ViewSpec | None) -> ViewSpec:
        """Return what a row of this array is, in a type that also holds the `earlier` split's values."""
        (_, *shape), dtype = header
        name = key.removeprefix("view_")
        if dtype.kind not in "biuf":
            raise DataError(f'The array "{key}" holds {dtype}, but a view must hold numbers.')
        blank = np.broadcast_to(np.zeros((), dtype.newbyteorder("=")), (1, *(shape or (1,))))
        if name in self.sample_rates_hz:
            spec = as_view(name, [Sound(blank[0], self.sample_rates_hz[name])]).spec
        elif (
            name in self.points
            if self.points is not None
            else names_a_cloud(name, shape, blank.dtype) and self._stated(name) is None
        ):
            spec = cloud_view(name, blank).spec
        else:
            spec = as_view(name, blank).spec
        if spec.kind == "series" and self._stated(name):
            spec = spec.model_copy(update={"shape": spec.shape[::-1]})
        if earlier and (earlier.kind, earlier.shape) != (spec.kind, spec.shape):
            raise DataError(
                f'"{key}" is {spec.kind} {spec.shape} in one split, but {earlier.shape} in another.'
            )
        wide = np.result_type(dtype, earlier.dtype if earlier else np.float32)
        return spec if not spec.traits.is_measured else spec.model_copy(update={"dtype": wide.name})

    def _checked_order(self, arrays: Arrays, block: _Block) -> bool | dict[str, bool] | None:
        """Return `channels_first` for every series, or ask if one that it leaves unsaid looks swapped."""
        series = {key: spec for key, spec in block.views.items() if spec.kind == "series"}
        order = {spec.name: bool(self._stated(spec.name)) for spec in series.values()}
        if isinstance(self.channels_first, dict) and order and order.keys().isdisjoint(self.channels_first):
            raise DataError(f"channels_first: {unknown('series', listed(self.channels_first), order)}")
        doubts = {}
        for key, spec in series.items():
            if self._stated(spec.name) is None and spec.shape[0] < spec.shape[1] and block.rows:
                first = next(arrays.pieces(key, _step([spec])))
                try:
                    refuse_swapped_axes(spec.name, first, "")
                except DataError as error:
                    doubts[spec.name] = str(error).strip()
        if doubts:
            answers = {"if channels come first": order | dict.fromkeys(doubts, True), "if steps do": order}
            choices = {meaning: {"channels_first": _in_short(said)} for meaning, said in answers.items()}
            raise AmbiguousError(next(iter(doubts.values())), choices)
        return _in_short(order) if order else None

    def _field(self, field: str, key: str, values: np.ndarray, class_names: np.ndarray | None) -> np.ndarray:
        if values.size != len(np.atleast_1d(values)):
            is_one_hot = values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
            if field != "labels" or not is_one_hot:
                raise DataError(f'"{key}" has shape {values.shape}. Give one value per sample.')
            values = values.argmax(1)
        values = values.reshape(-1)
        if field == "labels" and class_names is not None and values.dtype.kind in "iuf":
            known = values >= 0
            if not np.isin(values[known], np.arange(len(class_names))).all():
                raise DataError(f'"{key}" must number the {len(class_names)} class_names from 0.')
            return np.array([*class_names.tolist(), None], object)[np.where(known, values, -1).astype(int)]
        return self.as_column(field, key, values)

    def _load(self, path: Path, blocks: list[_Block]) -> Iterator[Rows]:
        with self.opened(path) as arrays:
            for views, fields, count in blocks:
                sizes = (
                    prod(arrays.headers[key].shape[1:])
                    for key, spec in views.items()
                    if spec.kind == "points"
                )
                step = min(
                    [_step(list(views.values())), *(PIECE_BYTES // (4 * size + 1) + 1 for size in sizes)]
                )
                pieces = [(spec, arrays.pieces(key, step)) for key, spec in views.items()]
                for start in range(0, count, step):
                    columns = {name: values[start : start + step] for name, values in fields.items()}
                    yield Rows(
                        {spec.name: self._shaped(next(rest), spec) for spec, rest in pieces}, **columns
                    )

    def _shaped(self, piece: np.ndarray, spec: ViewSpec) -> np.ndarray:
        if spec.kind == "points":
            return cloud_view(spec.name, piece)[:]
        if spec.kind == "audio":
            rate_hz = spec.origin["sample_rate_hz"]
            return np.stack(
                [Sound(clip, self.sample_rates_hz[spec.name]).row(rate_hz, spec.shape[0]) for clip in piece]
            )
        is_swapped = spec.kind == "series" and self._stated(spec.name)
        return piece.swapaxes(1, 2) if is_swapped else piece.reshape(-1, *spec.shape)


def _in_short(order: dict[str, bool]) -> bool | dict[str, bool]:
    return order if len(set(order.values())) > 1 else any(order.values())


def _step(specs: list[ViewSpec]) -> int:
    return max(1, PIECE_BYTES // sum(map(row_bytes, specs)))


def _blocks_of(keys: list[str]) -> dict[int | None, dict[str, str]]:
    """Return each split's arrays by their common name, where they are saved apart like x_train and x_test."""
    splits = {
        split: {name.strip("."): key for name, key in named.items()}
        for split, named in by_split(keys).items()
    }
    has_whole_view = any(key.startswith("view_") and without_split(key)[1] is None for key in keys)
    is_split = TRAIN in splits and len(splits) > 1 and not has_whole_view
    return splits if is_split else {None: {key: key for key in keys}}


def _why_unused(header: Header) -> str:
    if header.dtype == object:
        return "no array of numbers or text"
    return "no role; `views`, `labels` or `group` gives one" if header.shape else "a single value"
