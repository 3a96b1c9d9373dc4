"""The live terminal view of a replay."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.bar import Bar
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fusion_engine.basics.assessment import Estimate
from fusion_engine.cli.console import percent, plain
from fusion_engine.replay.playing import Watcher

_COLOURS = {
    "ok": "green",
    "outvoted": "yellow",
    "unfamiliar": "yellow",
    "missing": "red",
    "stale": "red",
    "stuck": "red",
}
_CLASSES_SHOWN = 8


@contextmanager
def dashboard() -> Iterator[Watcher | None]:
    """Give a watcher that shows the newest estimate on stderr, if that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    newest: list[Any] = []

    def watch(*moment: Any) -> None:
        newest[:] = moment

    def draw() -> Group:
        return _frame(*newest) if newest else Group()

    with Live(get_renderable=draw, console=console, refresh_per_second=10, redirect_stdout=False):
        yield watch


def _frame(recording: str, elapsed_s: float, answer: Estimate) -> Group:
    verdict = ("don't know", "bold red") if answer.abstain else (plain(answer.label), "bold")
    bars = Table.grid(padding=(0, 2))
    for index in sorted(answer.probability.argsort()[-_CLASSES_SHOWN:]):
        share = float(answer.probability[index])
        bar = Bar(1, 0, share, width=30, color="cyan" if answer.prediction_set[index] else "bright_black")
        bars.add_row(Text(plain(answer.classes[index])), bar, percent(share).rjust(6))
    for name, share in (("uncertainty", answer.uncertainty), ("conflict", answer.conflict)):
        bars.add_row(
            Text(name, "italic"), Bar(1, 0, share, width=30, color="yellow"), percent(share).rjust(6)
        )
    views = [
        Text.assemble(f"{plain(name)}: ", (status, _COLOURS[status]))
        for name, status in answer.status.items()
    ]
    age = "" if answer.abstain else f"  {answer.age_s:.2f} s old"
    heading = Text.assemble(f"{plain(recording)}  {elapsed_s:.1f} s  ", verdict, age)
    return Group(heading, bars, Text("   ").join(views), "")
