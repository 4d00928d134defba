"""Numbers that are written with a unit, such as 80.2 kg, EUR 12.50 or the time of day 20:54."""

import re
from collections import Counter

from uqstudy.data.tables.numbers import is_missing, readings
from uqstudy.data.tables.table import Cells, distinct, is_text, text_cells

CLOCK = "h:mm"
CELLS_EXAMINED = 1000
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_WITH_UNIT = re.compile(r"([^\W\d_]{0,4})\s*([-+]?\d(?:[\d.,' ]*\d)?)\s*((?:[^\d\s.,]\S{0,7})?)")


def unit_of(cells: Cells) -> str | None:
    """The unit that most cells are written with, as a pattern such as "# kg", or `CLOCK`."""
    sample = cells[:: 1 + len(cells) // CELLS_EXAMINED].tolist() if is_text(cells) else []
    units = Counter(_parts(text)[0] for text in sample if not is_missing(text))
    return next((unit for unit, count in units.items() if 2 * count > units.total()), None)


def without_unit(cells: Cells, unit: str | None) -> Cells:
    """Removes this unit, and writes clock times as hours. Other cells stay as they are."""
    if unit is None or not is_text(cells):
        return cells
    texts, index = distinct(cells)
    parts = zip(texts, map(_parts, texts), strict=True)
    return text_cells([value if own == unit else text for text, (own, value) in parts])[index]


def _parts(text: str) -> tuple[str | None, str]:
    if clock := _CLOCK.fullmatch(text):
        hours = sum(int(part or 0) / 60**place for place, part in enumerate(clock.groups()))
        return CLOCK, f"{hours:.6f}"
    found = _WITH_UNIT.fullmatch(text)
    if not found or readings(text):
        return None, text
    return f"{found[1]} # {found[3]}".strip(), found[2]
