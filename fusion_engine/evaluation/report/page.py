"""Puts a verdict and its sections into one HTML file, which holds no script and loads nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from unicodedata import east_asian_width

from jinja2 import Environment, PackageLoader, StrictUndefined

from fusion_engine.evaluation.report.charts import Section


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Page:
    """A report. `verdict` is its one sentence, and sections that are None are left out."""

    kind: str
    title: str
    verdict: str
    detail: str
    tiles: Sequence[Tile]
    sections: Sequence[Section | None]
    notes: Sequence[str] = ()
    generated: bool = False
    pipeline: str = ""

    def write(self, path: str | Path) -> None:
        write_whole(Path(path), _environment().get_template("page.html").render(page=self))


def write_whole(path: Path, text: str) -> None:
    """Replace a file at one stroke, even if other processes write it too."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    # A file name that isn't UTF-8 holds surrogates, which can't be encoded.
    partial.write_text(text, encoding="utf-8", errors="replace", newline="")
    partial.replace(path)


def _widths(text: str) -> list[int]:
    return list(accumulate(2 if east_asian_width(letter) in "WF" else 1 for letter in text))


def _width(text: str) -> int:
    """Return how many Latin letters `text` is as wide as."""
    return max(_widths(text), default=0)


def _shortened(text: str, width: int = 22) -> str:
    """Cut the middle out of a long name: names that share a start mostly differ at the end."""
    if _width(text) <= width:
        return text
    head, tail = (sum(w < width / 2 for w in _widths(part)) for part in (text, text[::-1]))
    return f"{text[:head]}…{text[-tail:]}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shortened=_shortened, width=_width, n=lambda value: f"{round(value, 2):g}")
    return environment
