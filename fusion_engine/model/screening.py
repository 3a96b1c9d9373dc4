"""The one look at the training rows, before anything is learned from them."""

from dataclasses import replace

from fusion_engine.basics.kinds import VIEW_KINDS
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.categories import widened_spec
from fusion_engine.model.columns import without_leaks
from fusion_engine.model.matching import in_trained_order
from fusion_engine.model.values import with_sound_values
from fusion_engine.settings.model import ModelSettings


def screened(data: Dataset, settings: ModelSettings) -> tuple[Dataset, list[str]]:
    """Return the training data with what was found in each view's `origin`, and notes on it."""
    specs = {name: view.spec for name, view in data.views.items()}
    views = settings.views_of(specs)
    kinds = {(source := view.source or name): view.kind or specs[source].kind for name, view in views.items()}
    measured = [name for name, kind in kinds.items() if VIEW_KINDS[kind].is_measured]
    data, on_values = with_sound_values(data, measured, settings.sentinels)
    data, on_columns = without_leaks(data, measured, len(measured) < len(kinds), settings)
    with_categories = {name: data.views[name] for name in measured if specs[name].categories}
    wide = {name: in_trained_order(view, widened_spec(view)) for name, view in with_categories.items()}
    return replace(data, views=data.views | wide), on_values + on_columns
