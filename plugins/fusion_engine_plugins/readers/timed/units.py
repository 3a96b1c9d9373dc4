"""Reads a column whose numbers were typed with their unit, as in `51.4 mm`."""

import re

import numpy as np

from fusion_engine_plugins.readers.timed.grid import NO_VALUE
from fusion_engine_plugins.readers.timed.spilling import kept_like

# With three digits after it, a comma may mark thousands.
_MEASUREMENT = re.compile(r"([+\-−]?\d+([.]\d+|,(?!\d{3}(?!\d))\d+)?)(\s*)((?:[^\W\d_]|°)[^\s.,]{0,7})")
_CELLS_IN_A_LOOK = 4


def measurements(cells: np.ndarray, are_numbers: bool) -> tuple[np.ndarray, str] | None:
    """Return the numbers of cells that all have one unit, with NaN for an empty one, and that unit.

    are_numbers: a model knows that they are. If not, whole numbers that touch their letters are codes: `12A`.
    """
    if not all(NO_VALUE.fullmatch(cell) or _MEASUREMENT.fullmatch(cell) for cell in cells[:_CELLS_IN_A_LOOK]):
        return None
    numbers, units, marks = {}, set(), set()
    for cell in set(cells):
        if match := _MEASUREMENT.fullmatch(cell):
            number, fraction, space, unit = match.groups("")
            numbers[cell] = float(number.replace("−", "-").replace(",", "."))
            units.add(unit)
            marks.add(fraction[:1])
            are_numbers = are_numbers or bool(fraction or space) or unit.startswith("°")
        elif not NO_VALUE.fullmatch(cell):
            return None
    if len(units) != 1 or marks >= {".", ","} or not are_numbers:
        return None
    return kept_like(cells, np.array([numbers.get(cell, np.nan) for cell in cells])), units.pop()
