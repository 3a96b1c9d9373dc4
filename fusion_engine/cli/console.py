"""The terminal: results on stdout, the rest on stderr. Users' text is never markup or a control code."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusion_engine.basics.progress import Progress, silent

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_EVERY_S = 15.0


def _speaks() -> bool:
    """Under torchrun, only the first process reports results and progress."""
    return os.environ.get("RANK", "0") == "0" or "TORCHELASTIC_RUN_ID" not in os.environ


def plain(text: object) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    if _speaks():
        print(plain(text))


def note(text: object) -> None:
    print(plain(text), file=sys.stderr)


def print_json(value: Any) -> None:
    say(json.dumps(value, indent=2))


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}%"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Columns of numbers are aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[plain(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        numeric = index and all(re.fullmatch(r"[-+\d.,% ±–×]*", row[index]) for row in cells)
        table.add_column(Text(plain(title)), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(quiet=not _speaks(), width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a `Progress` that draws bars on a terminal, and elsewhere writes a line now and then."""
    if not (_speaks() and sys.stderr.isatty()):
        yield _progress_lines() if _speaks() else silent
        return
    from rich import progress as rich
    from rich.console import Console

    name = rich.TextColumn("{task.description}", markup=False)
    columns = (name, rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn())
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, rich.TaskID] = {}

        def draw(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(plain(task))
            bars.update(tasks[task], completed=done, total=total, visible=done < total)

        yield draw


def _progress_lines() -> Progress:
    last = time.monotonic()

    def log(task: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_EVERY_S:
            last = time.monotonic()
            note(f"{task}: {done}/{total}")

    return log
