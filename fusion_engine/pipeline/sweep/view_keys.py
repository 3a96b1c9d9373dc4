"""Keys that tune each view by itself, in a pipeline that need not know the data's views."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusion_engine.basics.errors import SettingsError
from fusion_engine.settings.sweep import SweepSettings

_EACH_VIEW = "views.*."


def tunes_views(sweep: SweepSettings) -> bool:
    """Tell whether a key tunes views, and so must not be taken to pick them."""
    keys = [*sweep.grid, *sweep.search, *sweep.tune, *(key for own in sweep.variants.values() for key in own)]
    return any(key.startswith(_EACH_VIEW) or key.split(".")[:3:2] == ["views", "divergence"] for key in keys)


def for_each_view(sweep: SweepSettings, views: Sequence[str]) -> SweepSettings:
    """Return the sweep with a key for each view in the place of `views.*.KEY`. A view's own key wins."""

    def spelt_out(keys: Mapping[str, Any]) -> dict[str, Any]:
        found = {}
        for key, value in keys.items():
            if not key.startswith(_EACH_VIEW):
                found[key] = value
                continue
            for view in (view for view in views if "." in view):
                raise SettingsError(
                    f'A key can\'t name the view "{view}", which has a dot. Rename it, as in '
                    f'views: {{mine: {{source: "{view}"}}}}.'
                )
            found |= {own: value for view in views if (own := key.replace("*", view, 1)) not in keys}
        return found

    parts = {part: spelt_out(getattr(sweep, part)) for part in ("grid", "search", "tune")}
    variants = {name: spelt_out(changes) for name, changes in sweep.variants.items()}
    return SweepSettings.parse(sweep.stated() | parts | {"variants": variants})
