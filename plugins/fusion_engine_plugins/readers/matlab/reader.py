"""Multi-view .mat files, in the many layouts that papers publish."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from fusion_engine.basics.errors import listed, unknown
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
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.sources import NoSamplesError, reworded, scored_split
from fusion_engine_plugins.readers.columns import ColumnReader, field_of
from fusion_engine_plugins.readers.matlab import structure
from fusion_engine_plugins.readers.matlab.structure import as_vector, choose, is_matrix, is_wide
from fusion_engine_plugins.readers.matlab.variables import MatlabObject, load_variables
from fusion_engine_plugins.readers.naming import LABEL_NAME, by_split, without_split


@dataclass
class _Block:
    """The samples of a file, or of one of its splits.

    fields: the labels and other columns. roles: of the variables that were used. spare: the other vectors.
    """

    views: dict[str, Any]
    fields: dict[str, Any]
    present: np.ndarray | None
    roles: dict[str, str]
    spare: dict[str, np.ndarray]
    notes: list[str]

    def __len__(self) -> int:
        return next(iter(self.views.values())).shape[0]


class Mat(ColumnReader):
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
        try:
            return self._plan(path, variables)
        except DataError as error:
            raise reworded(error, lambda text: f"{path}: {text}") from error

    def _plan(self, path: Path, variables: dict[str, Any]) -> Plan:
        kept = {
            name: value
            for name, value in variables.items()
            if not {name, without_split(name)[0]} & set(self.leave_out)
        }
        splits = _blocks_of(kept)
        shared = {name: value for name, value in kept.items() if structure.is_text_list(value)}
        blocks = {
            split: self._block(
                {n: v for n, v in shared.items() if split is None or without_split(n)[1] is None}
                | {n: kept[k] for n, k in keys.items()}
            )
            for split, keys in splits.items()
        }
        roles = {
            splits[s].get(name, name): role
            for s, block in blocks.items()
            for name, role in block.roles.items()
        }
        widths = [{name: view.shape[1] for name, view in block.views.items()} for block in blocks.values()]
        if any(other != widths[0] for other in widths):
            raise DataError(f"the splits have different views or widths, {widths}.")
        specs = []
        for name, width in widths[0].items():
            dtype = np.result_type(np.float32, *(block.views[name].dtype for block in blocks.values()))
            specs.append(ViewSpec(name=name, kind="vector", shape=(width,), dtype=dtype.name))
        for split, block in blocks.items():
            if split is not None:
                block.fields["split"] = np.full(len(block), scored_split(split, splits))
        first = next(iter(blocks.values()))
        self.ask_about_people(first.spare, partial(_load, [first]))
        total = sum(map(len, blocks.values()))
        return Plan(
            specs,
            [Part(str(path), total, partial(_load, list(blocks.values())), files=(path,))],
            notes=tuple(note for block in blocks.values() for note in block.notes),
            used_files={path: "variables"},
            tallies=(
                self.tally(str(path), list(variables), roles, lambda name: _why_unused(variables[name])),
                Tally("row", str(path), total, {SAMPLE: total}),
            ),
        )

    def _block(self, variables: dict[str, Any]) -> _Block:
        for name in (*(self.views or ()), self.labels, self.mask):
            if name not in (*variables, None, "none"):
                raise DataError(unknown("variable", name, variables))
        objects = {name: value for name, value in variables.items() if isinstance(value, MatlabObject)}
        self._refuse_if_needed(objects)
        views, roles = self._views(variables)
        rest = {name: value for name, value in variables.items() if name not in roles}
        lengths = set.intersection(*(set(view.shape) for view in views.values()))
        if self.samples:
            lengths &= {view.shape[self.samples == "columns"] for view in views.values()}
        labels_name, labels = self._labels(rest, lengths)
        is_guess = labels_name and not (self.labels or LABEL_NAME.fullmatch(labels_name))
        if is_guess and objects:
            raise AmbiguousError(
                f"The labels may be {labels_name}, or {listed(objects)}, which only MATLAB can read. "
                "To use that, save it with cellstr or double.",
                {
                    f"if they are {labels_name}": {"labels": labels_name},
                    "if there are none": {"labels": "none"},
                },
            )
        if labels_name != self.group:
            rest.pop(labels_name or "", None)
        if labels is None and len(lengths) != 1:
            raise _how_many_samples(views, bool(lengths), views.keys() <= variables.keys())
        count = lengths.pop() if labels is None else len(labels)
        views = self._full_length(views, rest, count)
        # With as many classes as views, the labels spelt one-hot would pass for a mask.
        masks = {
            name: value
            for name, value in rest.items()
            if name == self.mask
            or not (structure.spells(value, labels) or field_of(name) or name == self.group)
        }
        mask_name, present = self._presence(masks, views, count)
        split, split_names = structure.split_by_index(rest, count)
        vectors = {
            name: as_vector(value) for name, value in rest.items() if name not in (mask_name, *split_names)
        }
        spare = {
            name: vector for name, vector in vectors.items() if vector is not None and len(vector) == count
        }
        columns = self.column_names(name for name in spare if split is None or field_of(name) != "split")
        for name in vectors.keys() - spare.keys() if not (self.group or "group" in columns) else ():
            # A grouping that can't be used would let one person into training and test.
            if (
                field_of(name) == "group"
                and (vector := vectors[name]) is not None
                and len(vector) > count / 2
            ):
                raise AmbiguousError(
                    f"{name} is not one value for each of the {count:,} samples.",
                    {"to do without it": self.without(name)},
                )
        fields = {field: self._column(field, name, spare.pop(name)) for field, name in columns.items()}
        fields |= {field: v for field, v in (("labels", labels), ("split", split)) if v is not None}
        roles |= {name: field for field, name in columns.items()} | dict.fromkeys(split_names, "split")
        roles |= {
            name: role for name, role in ((labels_name, "labels"), (mask_name, "views present")) if name
        }
        notes = [f"{labels_name} was taken as the labels; the option `labels` chooses otherwise."]
        return _Block(views, fields, present, roles, spare, notes if is_guess else [])

    def _refuse_if_needed(self, objects: dict[str, MatlabObject]) -> None:
        for name, value in objects.items():
            cause = f"{name} is {_why_unused(value)}. Save it with cellstr or double."
            if name in (*(self.views or ()), self.labels, self.mask, self.group):
                raise DataError(cause)
            if LABEL_NAME.fullmatch(name) and not self.labels:
                raise AmbiguousError(cause, {"to import without labels": {"labels": "none"}})
            if field_of(name) in ("split", "sequence", *["group"] * (not self.group)):
                raise AmbiguousError(cause, {"to do without it": self.without(name)})

    def _column(self, field: str, name: str, vector: np.ndarray) -> np.ndarray:
        if field == "split" and vector.dtype.kind == "i" and vector.min() == 1 < vector.max() <= TEST + 1:
            vector = vector - 1  # MATLAB counts from 1.
        return self.as_column(field, name, vector)

    def _views(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the views by name, and the roles of the variables that gave them."""
        free = {
            n: v
            for n, v in variables.items()
            if n not in (self.labels, self.mask, self.group) and not LABEL_NAME.fullmatch(n)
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
            cell_name = choose(cells, structure.VIEWS_NAME.fullmatch, "views", lambda name: [name])
            names = [cell_name] if cell_name else []
        if not names:
            held = (f"{n} (a {v.kind})" if isinstance(v, MatlabObject) else n for n, v in variables.items())
            is_data = any(
                LABEL_NAME.fullmatch(n)
                or not (isinstance(v, str) or structure.is_text_list(v) or is_matrix(v))
                for n, v in variables.items()
            )
            raise (DataError if is_data else NoSamplesError)(
                f"No variable is a matrix or a cell of matrices. It holds: {listed(held)}."
            )
        if len(names) == 1 and isinstance(cell := variables[names[0]], list):
            titles = {
                name: value
                for name, value in free.items()
                if structure.is_text_list(value)
                and len(value) == len(set(value)) == len(cell)
                and not re.search("class|label|cat", name, re.I)
                and not field_of(name)
            }
            title = (
                next(iter(titles.values())) if len(titles) == 1 else [f"view{i}" for i in range(len(cell))]
            )
            views = dict(zip(title, cell, strict=True))
            roles = {names[0]: "views"} | dict.fromkeys(
                titles if len(titles) == 1 else (), "names of the views"
            )
        else:
            views, roles = {name: variables[name] for name in names}, {name: f"view {name}" for name in names}
        if others := [name for name, view in views.items() if not is_matrix(view)]:
            raise DataError(f"{listed(others)} must be a matrix of numbers to be a view.")
        return views, roles

    def _labels(self, variables: dict[str, Any], lengths: set[int]) -> tuple[str | None, np.ndarray | None]:
        found: dict[str, Any] = {}
        for name, value in variables.items() if self.labels != "none" else ():
            is_named = name == self.labels if self.labels else bool(LABEL_NAME.fullmatch(name))
            vector = as_vector(value)
            if is_named:
                found[name] = structure.from_one_hot(value, lengths) if vector is None else vector
                if found[name] is None:
                    raise AmbiguousError(
                        f"{name} is not one label per sample.",
                        {"to import without labels": {"labels": "none"}},
                    )
            elif (
                not self.labels
                and without_split(name)[1] is None
                and not (field_of(name) or name == self.group)
                and structure.could_be_labels(vector, lengths)
            ):
                found[name] = vector
        found = {name: vector for name, vector in found.items() if len(vector) in lengths} or found
        chosen = choose(found, LABEL_NAME.fullmatch, "labels")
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
        chosen = choose(masks, lambda _: True, "mask") or ""
        marks = self.mask_marks
        if not marks:
            mask = masks[chosen]
            # Every sample has a view, so a reading that leaves one with none is wrong.
            possible = [m for m, present in (("present", mask), ("missing", ~mask)) if present.any(0).all()]
            if len(possible) != 1 and re.search("miss|absent|drop", chosen, re.I):
                raise AmbiguousError(
                    f"{chosen} may mark the views that are present, or those that are missing.",
                    {f"if 1 means {word}": {"mask_marks": word} for word in ("present", "missing")},
                )
            marks = "missing" if possible == ["missing"] else "present"
        return chosen, masks[chosen] if marks == "present" else ~masks[chosen]


def _how_many_samples(views: dict[str, Any], share_both_axes: bool, are_variables: bool) -> DataError:
    shapes = {name: view.shape for name, view in views.items()}
    cause = f"The shapes {shapes} don't tell how many samples there are."
    if share_both_axes:
        return structure.where_are_samples(cause)
    if not are_variables:
        return DataError(f"{cause} Give each view a row for each sample.")
    lengths = Counter(length for shape in shapes.values() for length in set(shape))
    choices = {
        f"if there are {count:,}": {"views": [name for name, shape in shapes.items() if count in shape]}
        for count in sorted(lengths, key=lambda length: (lengths[length], length), reverse=True)[:3]
    }
    return AmbiguousError(cause, choices)


def _why_unused(value: Any) -> str:
    if isinstance(value, MatlabObject):
        return f"a MATLAB {value.kind}, which only MATLAB can read"
    if isinstance(value, list) or is_matrix(value):
        return "no role; `views`, `labels` or `group` gives one"
    return "text" if isinstance(value, str) else "no matrix of real numbers"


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
                **{field: values[rows] for field, values in block.fields.items()},
            )
