"""Multi-view .mat files, in the many layouts that papers publish."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.components import Reader
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.sources import scored_split
from fusion_engine.data.views import ViewSpec, Window
from fusion_engine_plugins.readers.matlab import structure
from fusion_engine_plugins.readers.matlab.structure import as_vector, choose, is_matrix, is_wide
from fusion_engine_plugins.readers.matlab.variables import load_variables
from fusion_engine_plugins.readers.naming import LABEL_NAME, a_few, by_split, without_split


@dataclass
class _Block:
    """The samples of a file, or of one of its splits. `used` names the variables that they came from."""

    views: dict[str, Any]
    labels: np.ndarray | None
    present: np.ndarray | None
    split: np.ndarray | None
    used: set[str]
    notes: list[str]

    def __len__(self) -> int:
        return next(iter(self.views.values())).shape[0]


class Mat(Reader):
    """A MATLAB file of feature views, in a cell or in separate variables. v7.3 and sparse files too."""

    name: ClassVar[str] = "mat"
    views: list[str] | None = Field(None, description="The cell, or the variables, that hold the views.")
    labels: str | None = Field(None, description='The variable that holds the labels, or "none".')
    samples: Literal["rows", "columns"] | None = Field(
        None, description="Where the samples are, if shapes don't tell."
    )
    mask: str | None = Field(None, description='The mask or index cell of the views present, or "none".')
    mask_marks: Literal["present", "missing"] | None = Field(None, description="What the mask marks.")

    @classmethod
    def recognises(cls, path: Path) -> float:
        return 0.9 * (path.suffix.lower() == ".mat" and path.is_file())

    def plan(self, path: Path, window: Window | None = None) -> Plan:
        variables = load_variables(path)
        splits = _blocks_of(variables)
        shared = {name: value for name, value in variables.items() if structure.is_text_list(value)}
        try:
            blocks = {
                split: self._block(shared | {n: variables[k] for n, k in keys.items()})
                for split, keys in splits.items()
            }
        except DataError as error:
            raise DataError(f"{path}: {error}") from error
        used = {splits[split].get(name, name) for split, block in blocks.items() for name in block.used}
        widths = [{name: view.shape[1] for name, view in block.views.items()} for block in blocks.values()]
        if any(other != widths[0] for other in widths):
            raise DataError(f"{path}: the splits have different views or widths, {widths}.")
        specs = []
        for name, width in widths[0].items():
            dtype = np.result_type(np.float32, *(block.views[name].dtype for block in blocks.values()))
            specs.append(ViewSpec(name=name, kind="vector", shape=(width,), dtype=dtype.name))
        for split, block in blocks.items():
            if split is not None:
                block.split = np.full(len(block), scored_split(split, splits))
        unused = [name for name in variables if name not in used]
        part = Part(str(path), sum(map(len, blocks.values())), partial(_load, list(blocks.values())))
        notes = [note for block in blocks.values() for note in block.notes]
        notes += [f"Not read from {path.name}: {a_few(unused)}."] if unused else []
        return Plan(specs, [part], notes=tuple(notes))

    def _block(self, variables: dict[str, Any]) -> _Block:
        for name in (*(self.views or ()), self.labels, self.mask):
            if name not in (*variables, None, "none"):
                raise DataError(unknown("variable", name, variables))
        views, used = self._views(variables)
        rest = {name: value for name, value in variables.items() if name not in used}
        lengths = set.intersection(*(set(view.shape) for view in views.values()))
        if self.samples:
            lengths &= {view.shape[self.samples == "columns"] for view in views.values()}
        labels_name, labels = self._labels(rest, lengths)
        rest.pop(labels_name or "", None)
        if labels is None and len(lengths) != 1:
            shapes = {name: view.shape for name, view in views.items()}
            advice = (
                "Set the option `samples` to rows or columns"
                if lengths
                else "Choose some with the option `views`"
            )
            raise DataError(f"The shapes {shapes} don't tell how many samples there are. {advice}.")
        count = lengths.pop() if labels is None else len(labels)
        views = self._full_length(views, rest, count)
        # With as many classes as views, the labels spelt one-hot would pass for a mask.
        masks = {
            name: value
            for name, value in rest.items()
            if name == self.mask or not structure.spells(value, labels)
        }
        mask_name, present = self._presence(masks, views, count)
        split, split_names = structure.split_by_index(rest, count)
        notes = [f"{mask_name} tells which views each sample has."] if mask_name else []
        if labels_name and not (self.labels or LABEL_NAME.fullmatch(labels_name)):
            notes.append(f"{labels_name} was taken as the labels; the option `labels` chooses otherwise.")
        used += [*filter(None, (labels_name, mask_name)), *split_names]
        return _Block(views, labels, present, split, set(used), notes)

    def _views(self, variables: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Return the views by name, and the variables that gave them."""
        free = {
            n: v
            for n, v in variables.items()
            if n not in (self.labels, self.mask) and not LABEL_NAME.fullmatch(n)
        }
        cells = {
            name: value
            for name, value in free.items()
            if isinstance(value, list) and all(map(is_matrix, value)) and any(map(is_wide, value))
        }
        names = self.views or structure.separate_views(free)
        # Beside numbered views, a cell of 0 and 1 holds folds of masks.
        if not self.views and not (
            names and all(structure.is_binary(m) for cell in cells.values() for m in cell)
        ):
            names = list(filter(None, [choose(cells, structure.VIEWS_NAME.fullmatch, "the views", "views")]))
        if not names:
            raise DataError(
                f"No variable is a matrix or a cell of matrices. It holds: {a_few(list(variables))}."
            )
        if len(names) == 1 and isinstance(cell := variables[names[0]], list):
            titles = {
                name: value
                for name, value in free.items()
                if structure.is_text_list(value)
                and len(value) == len(set(value)) == len(cell)
                and not re.search("class|label|cat", name, re.I)
            }
            title = (
                next(iter(titles.values())) if len(titles) == 1 else [f"view{i}" for i in range(len(cell))]
            )
            views, names = (
                dict(zip(title, cell, strict=True)),
                [*names, *(titles if len(titles) == 1 else ())],
            )
        else:
            views = {name: variables[name] for name in names}
        if others := [name for name, view in views.items() if not is_matrix(view)]:
            raise DataError(f"{a_few(others)} must be a matrix of numbers to be a view.")
        return views, names

    def _labels(self, variables: dict[str, Any], lengths: set[int]) -> tuple[str | None, np.ndarray | None]:
        found: dict[str, Any] = {}
        for name, value in variables.items() if self.labels != "none" else ():
            is_named = name == self.labels if self.labels else bool(LABEL_NAME.fullmatch(name))
            vector = as_vector(value)
            if is_named:
                found[name] = structure.from_one_hot(value, lengths) if vector is None else vector
                if found[name] is None:
                    raise DataError(
                        f'{name} is not one label per sample. Set the option `labels`, perhaps to "none".'
                    )
            elif (
                not self.labels
                and without_split(name)[1] is None
                and structure.could_be_labels(vector, lengths)
            ):
                found[name] = vector
        found = {name: vector for name, vector in found.items() if len(vector) in lengths} or found
        chosen = choose(found, LABEL_NAME.fullmatch, "the labels", "labels")
        return chosen, found.get(chosen or "")

    def _full_length(self, views: dict[str, Any], variables: dict[str, Any], count: int) -> dict[str, Any]:
        """Return the views with a row per sample, also where they hold only the rows that an index names."""
        if not all(count in view.shape for view in views.values()):
            for value in variables.values():
                present = structure.presence_of(value, count, len(views))
                counts = {} if present is None else dict(zip(views, present.sum(1).tolist(), strict=True))
                if present is not None and all(counts[name] in view.shape for name, view in views.items()):
                    oriented = structure.orient(views, counts, self.samples)
                    return {
                        name: structure.spread(oriented[name], present[v], value, v)
                        for v, name in enumerate(views)
                    }
        return structure.orient(views, dict.fromkeys(views, count), self.samples)

    def _presence(
        self, variables: dict[str, Any], views: dict[str, Any], count: int
    ) -> tuple[str | None, Any]:
        masks = {
            name: mask
            for name, value in variables.items()
            if self.mask in (None, name)
            and (mask := structure.presence_of(value, count, len(views))) is not None
        }
        if not masks:
            if self.mask not in (None, "none"):
                raise DataError(f"{self.mask} is no mask or index for {len(views)} views of {count} samples.")
            return None, None
        if not self.mask_marks:
            nan, zero = np.stack([structure.blank_rows(view) for view in views.values()], axis=1)
            blank = nan if nan.any() else zero
            # What the values show settles which mask to believe, and which way round it is.
            for name, mask in masks.items():
                for present in (mask, ~mask):
                    if not present.all() and blank[~present].all() and (nan <= ~present).all():
                        return name, present
            if nan.any() and not self.mask:
                return None, None
        chosen = choose(masks, lambda _: True, "the mask", "mask") or ""
        marks = self.mask_marks
        if not marks:
            mask = masks[chosen]
            # Every sample has a view, so a reading that leaves one with none is wrong.
            possible = [m for m, present in (("present", mask), ("missing", ~mask)) if present.any(0).all()]
            if len(possible) != 1 and re.search("miss|absent|drop", chosen, re.I):
                raise DataError(
                    f"{chosen} may mark either. Set the option `mask_marks` to present or missing."
                )
            marks = "missing" if possible == ["missing"] else "present"
        return chosen, masks[chosen] if marks == "present" else ~masks[chosen]


def _blocks_of(variables: dict[str, Any]) -> dict[int | None, dict[str, str]]:
    """Return each split's variables by their common name, if the views come as x_train and x_test."""
    splits = by_split(variables)
    values = [variables[key] for key in splits.get(TRAIN, {}).values()]
    has_views = any(
        is_wide(item) for value in values for item in (value if isinstance(value, list) else [value])
    )
    return splits if has_views and len(splits) > 1 else {None: {key: key for key in variables}}


def _load(blocks: list[_Block]) -> Iterator[Rows]:
    for block in blocks:
        step = structure.rows_per_piece(list(block.views.values()))
        for start in range(0, len(block), step):
            rows = slice(start, start + step)
            yield Rows(
                {name: view[rows] for name, view in block.views.items()},
                {} if block.present is None else dict(zip(block.views, block.present[:, rows], strict=True)),
                labels=None if block.labels is None else block.labels[rows],
                split=None if block.split is None else block.split[rows],
            )
