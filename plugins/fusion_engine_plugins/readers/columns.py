"""What the readers of named arrays share: which say something about each sample, and their account."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field
from scipy import sparse

from fusion_engine.basics.errors import AmbiguousError, listed, unknown
from fusion_engine.basics.stamps import to_nanoseconds
from fusion_engine.components import Reader, Rows, Tally
from fusion_engine.data.arrays import encode_labels
from fusion_engine.data.dataset import TEST, TRAIN, UNASSIGNED, VALIDATION
from fusion_engine.data.people import column_of_people
from fusion_engine.data.sources import SPLIT_WORDS, scored_split

_NUMBERED = r"s?(_?(id|no|num(ber)?)s?)?"
# For each field of `Rows`, the names that fill it. Among several, the earlier form wins.
_NAMES = {
    "group": ("groups?", f"(group|subj(ect)?|participant|person|user|patient){_NUMBERED}"),
    "sequence": ("sequence", f"sequence{_NUMBERED}"),
    "stamp_ns": ("stamp_ns", "stamp"),
    "split": ("split",),
    "ids": ("ids", "sample_?ids?"),
}
_ROLES = {"stamp_ns": "stamp", "ids": "id"}
_FEATURES_IN_A_LOOK = 64


def field_of(name: str) -> str | None:
    """Return the field of `Rows` that an array of this name fills, also inside a struct or a folder."""
    last = re.split("[./]", name)[-1]
    return next((field for field, forms in _NAMES.items() if re.fullmatch("|".join(forms), last, re.I)), None)


class ColumnReader(Reader):
    """Reads files of named arrays, of which some hold one value for each sample."""

    group: str | None = Field(
        None,
        description='The array that names who or what each sample is of, or "none"; by default group, '
        "subject or the like.",
    )
    leave_out: list[str] = Field([], description="Arrays or variables that are not to be read.")

    def column_names(self, names: Iterable[str]) -> dict[str, str]:
        """Return which of `names` fills each field of `Rows` but the labels."""
        names = list(names)
        if self.group not in (*names, None, "none"):
            raise AmbiguousError(
                unknown("array", self.group, names), {"if this file has no groups": {"group": "none"}}
            )
        chosen = {} if self.group in (None, "none") else {"group": str(self.group)}
        for field, forms in _NAMES.items():
            found = [name for name in names if field_of(name) == field and name != self.group]
            if not found or (field == "group" and self.group):
                continue
            found = [name for name in found if re.fullmatch(forms[0], name, re.I)] or found
            if len(found) > 1:
                raise AmbiguousError(
                    f"{listed(found)} could each be the {field}.",
                    {
                        f"if {name} is": {"group": name}
                        if field == "group"
                        else self.without(*(other for other in found if other != name))
                        for name in found
                    },
                )
            chosen[field] = found[0]
        return chosen

    def without(self, *names: str) -> dict[str, Any]:
        """Return the option that leaves these out too."""
        return {"leave_out": [*self.leave_out, *names]}

    def as_column(self, field: str, name: str, values: np.ndarray) -> np.ndarray:
        """Return flat `values` as that field of `Rows` holds them."""
        if field == "stamp_ns":
            return values.astype(np.int64) if name.lower().endswith("_ns") else to_nanoseconds(values)
        if field != "split":
            return values
        codes = SPLIT_WORDS | {str(code): code for code in (UNASSIGNED, TRAIN, VALIDATION, TEST)}
        words, places = np.unique(np.char.lower(values.astype(str)), return_inverse=True)
        for word in sorted(set(words.tolist()) - set(codes)):
            raise AmbiguousError(
                f'"{name}": {unknown("split", word, SPLIT_WORDS)}', {"if it is no split": self.without(name)}
            )
        splits = [codes[word] for word in words.tolist()]
        return np.array([scored_split(split, splits) for split in splits])[places]

    def ask_about_people(self, spare: Mapping[str, np.ndarray], load: Callable[[], Iterable[Rows]]) -> None:
        """Stop if one of the `spare` vectors groups the samples, so that a split by rows would flatter."""
        candidates = {
            name: values
            for name, values in spare.items()
            if values.dtype.kind in "iufUS" and 2 < len(np.unique(values)) < len(values)
        }
        if self.group or not candidates:
            return
        features, columns = [], []
        for rows in load():
            if rows.labels is None or rows.group is not None:
                return
            features.append(np.hstack([_some_cells(view, len(rows.views)) for view in rows.views.values()]))
            columns.append(rows.columns)
        classes, targets = encode_labels(np.concatenate([piece["labels"] for piece in columns]))
        units = np.concatenate([piece["sequence"] for piece in columns]) if "sequence" in columns[0] else None
        # The labels in another spelling group nothing.
        candidates = {
            name: values
            for name, values in candidates.items()
            if len(set(zip(values.tolist(), targets.tolist(), strict=True))) > len(classes)
        }
        cells = {f"cell {place}": column for place, column in enumerate(np.concatenate(features).T)}
        if name := column_of_people(candidates, cells, targets, units):
            raise AmbiguousError(
                f'Samples with the same "{name}" are alike, so a split that parts them flatters the score.',
                {
                    "if it names who or what was measured": {"group": name},
                    "if new samples will share its values": {"group": "none"},
                },
            )

    def tally(
        self, place: str, names: Sequence[str], roles: Mapping[str, str], why: Callable[[str], str]
    ) -> Tally:
        """Return the account of a file's arrays. `why` gives the reason for one that has no role."""
        used: dict[str, list[str]] = {}
        left_out: dict[str, list[str]] = {}
        for name, role in roles.items():
            used.setdefault(_ROLES.get(role, role), []).append(name)
        for name in names:
            if name not in roles:
                left_out.setdefault("in leave_out" if name in self.leave_out else why(name), []).append(name)
        return Tally("variable", place, len(names), used, left_out)


def _some_cells(values: Any, views: int) -> np.ndarray:
    flat = values if sparse.issparse(values) else values.reshape(len(values), -1)
    some = flat[:, :: flat.shape[1] * views // _FEATURES_IN_A_LOOK + 1]
    return np.asarray(some.toarray() if sparse.issparse(some) else some, np.float64)
