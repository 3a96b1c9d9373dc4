"""Learns from the training rows which categories a model knows, and gives each a column of its own.

The model's view is then numbers throughout. Its `origin["given"]` describes the rows that users pass.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fusion_engine.basics.categories import Indicators, category_code
from fusion_engine.data.categories import MOST_CATEGORIES
from fusion_engine.data.digest import digest
from fusion_engine.data.views import View, ViewSpec

Level = str | float | None
# A rarer category shares one column with the other rare ones.
_FEWEST_ROWS = 3
# A series has every column at each of its steps.
_MOST_IN_A_SERIES = 32
# These are about the given columns, and are applied before those are widened.
_OF_GIVEN_COLUMNS = ("sentinels", "offset", "unused")


def as_given(spec: ViewSpec) -> ViewSpec:
    """Return a model's view in the form that users pass. With categories, its `origin` has their `levels`."""
    if "given" not in spec.origin:
        return spec
    facts = {key: value for key, value in spec.origin.items() if key not in ("given", *_OF_GIVEN_COLUMNS)}
    facts |= spec.origin["given"]
    channels, shape = facts.pop("channels"), (*spec.shape[:-1], len(facts["levels"]))
    return spec.model_copy(update={"shape": shape, "channels": channels and tuple(channels), "origin": facts})


def indicator_columns(spec: ViewSpec) -> np.ndarray:
    """Return (C,): which columns of a model's view mark a category."""
    levels = spec.origin["given"]["levels"] if "given" in spec.origin else [None] * spec.shape[-1]
    return np.repeat([own is not None for own in levels], [len(own or [0]) for own in levels])


def widened_spec(view: View) -> ViewSpec:
    """Return what a view of training rows becomes, with a column for each category that they bear out."""
    spec, levels = view.spec, _levels(view)
    titles = spec.channels or list(map(str, range(len(levels))))
    channels = [name for title, own in zip(titles, levels, strict=True) for name in _titles(title, own)]
    origin = {key: x for key, x in spec.origin.items() if key not in ("categories", *_OF_GIVEN_COLUMNS)}
    given = {key: spec.origin[key] for key in _OF_GIVEN_COLUMNS if key in spec.origin}
    origin["given"] = {"channels": spec.channels and list(spec.channels), "levels": levels, **given}
    if "unused" in given:
        origin["unused"] = np.flatnonzero(np.isin(Indicators(levels).sources, given["unused"])).tolist()
    shape = (*spec.shape[:-1], len(channels))
    return spec.model_copy(update={"shape": shape, "channels": tuple(channels), "origin": origin})


def widened(view: View, spec: ViewSpec) -> View:
    """Return a view in the given form as one of `spec`."""
    given = spec.origin["given"]
    fingerprint = view.fingerprint and digest([view.fingerprint, given])
    return replace(view.converted(Indicators(given["levels"])), spec=spec, fingerprint=fingerprint)


def _titles(title: str, levels: list[Level] | None) -> Iterator[str]:
    if levels is None:
        yield title
    for level in levels or ():
        yield f"{title} (other)" if level is None else f"{title}={level}"


def _levels(view: View) -> list[list[Level] | None]:
    """Return each column's levels, as `Indicators` takes them. The commonest of the view get the room."""
    spec, columns = view.spec, view.spec.categories
    is_series = len(spec.shape) > 1
    cells = view.read(view.sample_rows()).reshape(-1, spec.shape[-1])
    used = {place: cells[:, place] for place in columns if place not in spec.origin.get("unused", ())}
    met = {place: np.unique_counts(x[np.isfinite(x)].astype(np.float32)) for place, x in used.items()}
    counts = np.concatenate([[], *(own.counts for own in met.values())])
    room = max(_MOST_IN_A_SERIES if is_series else MOST_CATEGORIES, 4 * len(used))
    has_room = (counts >= _FEWEST_ROWS) & (np.argsort(-counts, kind="stable").argsort() < room)
    chosen = np.split(has_room, np.cumsum([len(own.counts) for own in met.values()]))
    levels: dict[int, list[Level]] = {}
    for (place, own), kept in zip(met.items(), chosen, strict=False):
        named = {category_code(name): name for name in columns[place]}
        levels[place] = sorted((named.get(code, code) for code in own.values[kept].tolist()), key=str)
        # A series skips a reading's gaps before it is widened in a store, and after that on a robot.
        # So there a blank is always a gap, and a new category never is.
        if not is_series and len(cells) - own.counts.sum() >= _FEWEST_ROWS:
            levels[place].append("")
        if is_series or own.counts[~kept].sum() >= _FEWEST_ROWS:
            levels[place].append(None)
    return [levels.get(place) or [None] if place in columns else None for place in range(spec.shape[-1])]
