"""Options that can't take effect, given the other settings and the data.

Defaults never count, and nor does turning off what isn't there: both get just what they ask for.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import ViewSpec
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.model import ClassifierSettings, ViewSettings
from fusion_engine.settings.pipeline import RunSettings

Key = tuple[str, ...]
Settings = TypeVar("Settings", bound=ClassifierSettings)


def idle_options(
    settings: ClassifierSettings, stored: Mapping[str, ViewSpec], has_sequences: bool
) -> dict[Key, str]:
    """Return each option that is set in vain, with the reason."""
    unused = dict(_unused(settings.with_default_views(stored), stored, has_sequences))
    asked = {key: reason for key, reason in unused.items() if option_at(settings, key)}
    return {key: why for key, why in asked.items() if option_at(settings, key) != _default(settings, key)}


def idle_on(settings: ClassifierSettings, data: Dataset) -> dict[Key, str]:
    specs = {name: view.spec for name, view in data.views.items()}
    return idle_options(settings, specs, data.sequence is not None)


def refuse_idle(idle: Mapping[Key, str]) -> None:
    for key, reason in idle.items():
        raise SettingsError(f"{'.'.join(key)} can't take effect: {reason}. Leave it out.", key)


def without_options(settings: Settings, keys: Iterable[Key]) -> Settings:
    """Return the settings with these options back at their defaults."""

    def changed(options: Any, key: Key, value: Any) -> Any:
        if not key:
            return value
        update = {key[0]: changed(dict(options)[key[0]], key[1:], value)}
        return options | update if isinstance(options, dict) else options.model_copy(update=update)

    for key in keys:
        settings = changed(settings, key, _default(settings, key))
    return settings


def option_at(options: Any, key: Key) -> Any:
    for name in key:
        options = dict(options or {}).get(name)
    return options


def _default(settings: ClassifierSettings, key: Key) -> Any:
    return option_at(type(settings)(), key)


def _unused(
    settings: ClassifierSettings, stored: Mapping[str, ViewSpec], has_sequences: bool
) -> Iterator[tuple[Key, str]]:
    """Yield the options that nothing would read, whether they are set or not."""
    views = settings.views_of(stored)
    specs = {name: stored[view.source or name] for name, view in views.items()}
    learned = {
        name: view for name, view in views.items() if (view.kind or specs[name].kind) not in OUTPUT_KINDS
    }
    has_pseudo_view = settings.pseudo_view and len(learned) > 1
    if len(views) < 3:
        yield ("train", "swap_views"), f"it takes three views to outvote a swapped one, not {len(views)}"
    if len(views) < 2:
        yield ("train", "drop_views"), "a lone view is never hidden"
        yield ("rule",), "there is only one view to fuse"
    if not has_pseudo_view:
        yield ("pseudo_hidden",), "the model has no pseudo-view"
        if all(view.head not in (None, settings.head) for view in learned.values()):
            yield ("head",), "no view uses it, and the model has no pseudo-view"
    if not any(spec.is_image for spec in specs.values()):
        yield ("train", "crop"), "no view holds images"
    if not has_sequences:
        yield ("filter",), "the data has no sequences to filter along"
    for name, view in views.items():
        if name not in learned:
            # A saved model names the model's head for every view.
            for key in ("encoder", "neck", *["head"] * (view.head != settings.head)):
                yield ("views", name, key), "the view holds another classifier's output, which needs none"
        elif view.neck and not _is_frozen(view, specs[name], settings):
            yield ("views", name, "neck"), "a neck follows a frozen encoder, and this view's is trained"
    if isinstance(settings, ClustererSettings) and settings.clusters:
        yield ("max_clusters",), "the number of clusters is given"
    if isinstance(settings, RunSettings):
        if settings.evaluate.corruptions == []:
            yield ("evaluate", "max_samples"), "there are no corruptions"
        for key in ("test", "validation") if isinstance(settings, ClustererSettings) else ():
            yield ("data", "split", key), "a clustering takes all rows"


def _is_frozen(view: ViewSettings, spec: ViewSpec, settings: ClassifierSettings) -> bool:
    with torch.random.fork_rng([]):
        return (view.encoder or settings.encoder_for(spec.kind)).build(spec).frozen
