"""Finds the installed components, and makes them by name."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

import pluggy
from torch import nn

from fusion_engine.basics.errors import FusionWarning, PluginError, SettingsError, unknown
from fusion_engine.components.base import Component
from fusion_engine.components.encoder import Encoder
from fusion_engine.components.evidence import Divergence, Head, Rule
from fusion_engine.components.filter import Filter
from fusion_engine.components.learner import Learner
from fusion_engine.components.loss import Loss
from fusion_engine.components.reader import Reader

GROUP = "fusion_engine"
_OWN_PACKAGES = ("fusion_engine.", "fusion_engine_plugins.")
KINDS: dict[str, type[Component]] = {
    k.kind: k for k in (Reader, Encoder, Learner, Head, Loss, Divergence, Rule, Filter)
}
hookimpl = pluggy.HookimplMarker(GROUP)
ComponentClass = TypeVar("ComponentClass", bound=type[Component])


class Hooks:
    @pluggy.HookspecMarker(GROUP)
    def fusion_components(self) -> Iterable[type[Component]]:
        """Return the component classes that this package offers."""
        raise NotImplementedError


@dataclass(frozen=True)
class Entry:
    """A component class and the distribution that offers it; None if it was registered by hand."""

    component: type[Component]
    package: str | None = None
    version: str | None = None


class Registry:
    """The components by kind and name, and the plugins that failed to load, with the cause."""

    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self.broken: dict[str, str] = {}

    def discover(self) -> None:
        """Load every installed plugin by itself, so that one failure leaves the others working."""
        points = entry_points(group=GROUP)
        # Built-ins go first, so that no stranger takes one of their names.
        for point in sorted(points, key=lambda p: (not p.module.startswith(_OWN_PACKAGES), p.value)):
            package = (point.dist.name, point.dist.version) if point.dist else (None, None)
            try:
                self.add([Entry(component, *package) for component in _offered(point.load())])
            except (Exception, SystemExit) as error:  # a script that was packaged may exit on import
                self.broken[point.name] = cause = f"{type(error).__name__}: {error}"
                warnings.warn(f'The plugin "{point.name}" failed to load. {cause}', FusionWarning, 2)

    def add(self, entries: list[Entry]) -> None:
        """Add all of `entries`, or none. Only a component registered by hand may be replaced."""
        offered: dict[tuple[str, str], type[Component]] = {}
        for component in (entry.component for entry in entries):
            self._refuse_if_unsound(component)
            if offered.setdefault((component.kind, component.name), component) is not component:
                raise PluginError(f'It offers two of the {component.kind} "{component.name}". Rename one.')
        for entry in entries:
            taken = self.entries[entry.component.kind].get(entry.component.name)
            if not (taken and taken.package):
                self.entries[entry.component.kind][entry.component.name] = entry

    def find(self, kind: str, name: str) -> Entry:
        """Return the entry of this name, in any letter case."""
        if kind not in KINDS:
            raise SettingsError(unknown("kind of component", kind, KINDS))
        if entry := self.entries[kind].get(str(name).casefold()):
            return entry
        advice = self.failures() or " If it is a plugin's, install that in this Python environment."
        raise SettingsError(unknown(kind, name, self.entries[kind]) + advice)

    def choose(self, kind: str, given: Any) -> Component:
        """Return the component for a name, a mapping with a name and options, a class or an object."""
        if kind == "encoder" and isinstance(given, nn.Module):
            given = {"name": "module", "module": given}
        if isinstance(given, type) and issubclass(given, Component):
            self._refuse_if_unsound(given)
            given = given.model_validate({})
        if isinstance(given, Component):
            self._refuse_if_unsound(type(given))
            if given.kind != kind:
                raise SettingsError(f'"{given.name}" is a {given.kind}, but this key takes a {kind}.')
            return given
        options = dict(given) if isinstance(given, dict) else {"name": given}
        name = options.pop("name", None)
        if not isinstance(name, str):
            raise SettingsError(
                f"Name the {kind}, alone or as in {{name: ..., option: value}}; got {given!r}."
            )
        return self.find(kind, name).component.model_validate(options)

    def failures(self) -> str:
        """Return a sentence for each plugin that failed to load, to follow a message about an absent name."""
        return "".join(f' The plugin "{name}" failed to load. {why}' for name, why in self.broken.items())

    def _refuse_if_unsound(self, component: Any) -> None:
        if set(KINDS.values()).isdisjoint(getattr(component, "__mro__", ())):
            raise PluginError(f"{component!r} is no subclass of a component: {', '.join(KINDS)}.")
        if lacking := ", ".join(sorted(component.__abstractmethods__)):
            raise PluginError(f"{component.__name__} must define {lacking}.")
        if "name" in component.model_fields or not isinstance(getattr(component, "name", None), str):
            raise PluginError(
                f'{component.__name__} must define its name, as in name: ClassVar[str] = "mine".'
            )
        if component.name != component.name.casefold():
            raise PluginError(f'Write the name "{component.name}" in lower case. Users may type it in any.')
        # A saved model knows a component only by its name, so it would come back as the other one.
        taken = self.entries[component.kind].get(component.name)
        if taken and taken.package and taken.component is not component:
            raise PluginError(
                f'{taken.package} has a {component.kind} "{component.name}". '
                f"Give {component.__name__} another name."
            )


def _offered(plugin: object) -> list[type[Component]]:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    manager.check_pending()
    offers = manager.hook.fusion_components()
    if not offers:
        raise PluginError("It has no fusion_components() marked with @hookimpl that returns components.")
    return [component for offer in offers for component in offer]


@cache
def registry() -> Registry:
    """Return the registry of what is installed."""
    found = Registry()
    found.discover()
    return found


def create(kind: str, name: str, /, **options: Any) -> Any:
    """Return the component of this kind and name, as in `create("divergence", "phd", alpha=2.0)`."""
    return registry().find(kind, name).component.parse(options)


def register(component: ComponentClass) -> ComponentClass:
    """Make a component class known by its name in this process, without packaging it."""
    registry().add([Entry(component)])
    return component
