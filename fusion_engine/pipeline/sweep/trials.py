"""The unit of a sweep's work: one setting, trained with one seed on one split."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from fusion_engine.data.digest import digest
from fusion_engine.evaluation.report.columns import short_keys
from fusion_engine.evaluation.report.study import Key


def value_text(value: Any) -> str:
    """Return a swept value as a label, such as `phd(alpha=1.5)`."""
    if isinstance(value, dict):
        options = ", ".join(f"{key}={value_text(item)}" for key, item in value.items() if key != "name")
        return f"{value.get('name', '')}({options})" if options else str(value.get("name", "{}"))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Setting:
    """Changes to the pipeline, by dotted key. labels: the variant and each swept value, as text.

    rival: the classifier of scikit-learn's that stands in for the pipeline's model, if any.
    """

    changes: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    rival: str | None = None

    def plus(self, changes: Mapping[str, Any]) -> "Setting":
        labels = {key: value_text(value) for key, value in changes.items()}
        return Setting({**self.changes, **changes}, {**self.labels, **labels})

    @property
    def name(self) -> str:
        parts = []
        for word, (key, text) in zip(short_keys(list(self.labels)), self.labels.items(), strict=True):
            value = self.changes.get(key)
            text = f"{value:.4g}" if isinstance(value, float) and len(text) > 10 else text
            parts.append(text if key == "variant" else f"{word}={text}")
        return ", ".join(parts) or "the pipeline"


@dataclass(frozen=True)
class Trial:
    """split: which set of test rows, if there are several. hiding: it trains without some classes."""

    setting: Setting
    seed: int
    split: int | None = None
    hiding: bool = False

    @property
    def key(self) -> str:
        """Names the work, so that it is done once however the sweep is ordered or labelled."""
        rarer = [self.split, self.hiding, self.setting.rival]
        rarer = rarer if rarer != [None, False, None] else []
        return digest([self.setting.changes, self.seed, *rarer])[:20]


@dataclass(frozen=True)
class TrialResult:
    """A trial's metrics, as `metrics.json` holds them, or why it has none."""

    metrics: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def scores(self) -> dict[Key, float]:
        """Every finite number among the validation, test and corruption scores, by its path."""
        corruptions = {scores["name"]: scores for scores in self.metrics.get("corruptions", [])}
        parts = {part: self.metrics.get(part) for part in ("validation", "test")}
        return dict(_numbers(parts | {"corruptions": corruptions}, ()))


def _numbers(value: Any, key: Key) -> Iterator[tuple[Key, float]]:
    if isinstance(value, dict):
        for name, item in value.items():
            # A corruption's options and a view's shares of each status are mappings, and no scores.
            if key[-1:] in (("views",), ("corruptions",)) or name not in ("corruption", "status"):
                yield from _numbers(item, (*key, name))
    elif isinstance(value, int | float) and isfinite(value):
        yield key, value
