"""How long work tells its caller how far it is."""

from collections.abc import Callable

# Called with the task's name, the amount done, and the total.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """Report progress to nobody."""
