"""Matches data to a model: its views, their columns' order, and their sentinels, offsets and categories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fusion_engine.basics.categories import is_number
from fusion_engine.basics.errors import DataError, unknown
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.sensor_lists import as_trained
from fusion_engine.data.sentinels import without_sentinels
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.model.categories import as_given, widened


def absent_views(data: Dataset, read: Collection[str], known: Collection[str]) -> list[str]:
    """Return the views that a model reads and the data lacks. known: all that it met in training.

    A store may hold further sensors, as long as none can be a misspelling of one that is absent.
    """
    absent = [name for name in dict.fromkeys(read) if name not in data.views]
    strange = [name for name in data.views if name not in known]
    if (strange and (absent or not data.info)) or set(absent) == set(read):
        found = (strange or list(data.views))[0]
        raise DataError(f"The data's views are not the model's. {unknown('view', found, absent or known)}")
    return absent


def matched(data: Dataset, trained: ViewSpec) -> View:
    """Return the data's view as the model takes it, or say how it differs."""
    view, origin = in_trained_order(data.views[trained.name], trained), trained.origin
    if not trained.traits.has_gaps:
        return view
    if not origin.get("gaps"):
        # Such a model was trained when stores had a row with a gap as missing.
        return replace(view, present=view.present & view.rows_with(np.all)) if data.info else view
    if len(origin.get("unused", ())) == trained.shape[-1]:
        return replace(view, present=np.zeros(len(view), bool))
    return _corrected(view, origin)


def _corrected(view: View, origin: Mapping[str, Any]) -> View:
    view = without_sentinels(view, origin.get("sentinels") or [])
    if "offset" in origin:
        view = view.converted(partial(_less, np.array(origin["offset"], np.float64)))
    return view


def _less(offset: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - offset


def in_trained_order(view: View, trained: ViewSpec) -> View:
    """Return the view with its named columns in the order of training, and a column for each category."""
    if "given" in trained.origin and "given" not in view.spec.origin:
        narrow = as_given(trained)
        return widened(_corrected(in_trained_order(view, narrow), narrow.origin), trained)
    view = as_trained(view, trained)
    given = view.spec
    if given.kind == trained.kind == "audio":
        return view
    if given.kind != trained.kind if trained.is_image else given.shape != trained.shape:
        raise DataError(
            f'View "{trained.name}" has {given.kind} rows of shape {given.shape}, but the model was trained '
            f"on {trained.kind} rows of shape {trained.shape}."
        )
    if not (given.channels and trained.channels) or given.channels == trained.channels:
        _refuse_text(view, trained, range(given.shape[-1]))
        return view
    columns = {channel.casefold(): index for index, channel in enumerate(given.channels)}
    for channel in (channel for channel in trained.channels if channel.casefold() not in columns):
        raise DataError(f'View "{trained.name}" lacks the column "{channel}"; it has {", ".join(columns)}.')
    order = [columns[channel.casefold()] for channel in trained.channels]
    _refuse_text(view, trained, order)
    return replace(view.converted(partial(np.take, indices=order, axis=-1)), spec=trained, fingerprint=None)


def _refuse_text(view: View, trained: ViewSpec, order: Sequence[int]) -> None:
    """Refuse categories where the model takes numbers. order: the view's place for each trained column."""
    levels, texts = trained.origin.get("levels") or trained.origin.get("categories"), view.spec.categories
    for place, own in enumerate(order) if texts else ():
        words = [name for name in texts.get(own, ()) if not is_number(name)]
        if words and (not levels or levels[place] is None) and place not in trained.origin.get("unused", ()):
            raise DataError(
                f'View "{trained.name}" has text in {trained.columns_named([place])}, such as "{words[0]}", '
                "but the model was trained on numbers there. Give numbers, or NaN for none."
            )
