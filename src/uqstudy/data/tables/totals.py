"""Finds the rows of a spreadsheet that are no data: totals and units."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.settings import Decimal
from uqstudy.data.tables.numbers import is_missing, parse_numbers, readings
from uqstudy.data.tables.table import Cells, Table, as_text, is_empty, is_text, join, rows_named
from uqstudy.errors import UserError

CLOSING_ROWS = 5  # at most, such as a total, a mean and a maximum
MIN_SUMMED, MIN_ROWS = 3, 20
TOLERANCE = 1e-6
ROWS_UNDER_UNITS = 20
_UNIT, _SIGN = re.compile(r"\D.{0,19}"), re.compile(r"[%$€£¥°]")
_WORDS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean", "summe", "gesamt")
_LABELS = {
    case(word) + end
    for word in (*_WORDS, "gesamtsumme", "gesamtergebnis", "mittelwert", "итого", "合計", "合计")
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for end in ("", ":")
}
_TOTAL = re.compile(r"((grand )?totals?|sum|(gesamt)?summe|gesamt(ergebnis)?):?", re.IGNORECASE)


class TotalsFinder:
    """Takes a table chunk by chunk, and finds totals, subtotals and closing rows such as a mean."""

    def __init__(self, target: str, real: bool, decimal: Decimal | None) -> None:
        self.target, self.real, self.decimal = target, real, decimal
        self.lines: list[NDArray[np.int64]] = []
        self.targets: list[NDArray[np.float64]] = []
        self.gaps: Counter[str] = Counter()  # by column
        self.ends_in_total = False
        self.last_rows: Table | None = None

    def add(self, table: Table) -> None:
        if not len(table):
            return
        self.lines.append(table.lines)
        for name, cells in table.columns.items():
            self.gaps[name] += int(is_empty(cells).sum())
        texts = (own for name, own in table.columns.items() if is_text(own) and name != self.target)
        self.ends_in_total = any(_TOTAL.fullmatch(c[-1]) and (c == c[-1]).sum() == 1 for c in texts)
        end = table.take(np.arange(len(table))[-CLOSING_ROWS:])
        self.last_rows = join([self.last_rows, end]) if self.last_rows else end
        self.last_rows = self.last_rows.take(np.arange(len(self.last_rows))[-CLOSING_ROWS:])
        with suppress(UserError):  # a bad cell is named when the targets are read
            if self.real and self.target in table:
                self.targets.append(parse_numbers(table, self.target, self.decimal))

    def found(self) -> NDArray[np.int64]:
        """Returns the numbers of those rows in their file."""
        lines, last = np.concatenate([np.empty(0, np.int64), *self.lines]), self.last_rows
        if last is None or len(lines) < MIN_ROWS:
            return lines[:0]
        found, values = np.zeros(len(lines), np.bool_), np.concatenate([[], *self.targets])
        found[len(lines) - self._sparse_closing_rows(last) :] = True
        found[-1] |= self.ends_in_total
        if len(values) == len(lines) and (sums := _sums_of_rows_above(np.nan_to_num(values))):
            found[sums] = found[sums[-1] :] = True
        return lines[found]

    def _sparse_closing_rows(self, last: Table) -> int:
        """Counts the last rows that leave half of the columns empty which all other rows fill."""
        empty = {name: is_empty(cells) for name, cells in last.columns.items()}
        tails = np.array([own for name, own in empty.items() if own.sum() == self.gaps[name]])
        sparse = tails.reshape(-1, len(last)).sum(0) >= max(2, len(tails) / 2)
        return int(sparse[::-1].cumprod().sum())


def names_a_total(cells: Cells, levels: Collection[str] = ()) -> NDArray[np.bool_]:
    """Which cells say Total, Mean or the like, and are no level of their column."""
    found = _LABELS.intersection(cells.tolist()) if is_text(cells) else set()
    known = {level.casefold() for level in levels} if found else set()
    found = {text for text in found if text.casefold() not in known}
    if not found:
        return np.zeros(len(cells), np.bool_)
    return np.array([text in found for text in cells.tolist()])


def starts_with_units(table: Table) -> bool:
    """Whether the first row has no number above the columns of numbers, and a unit such as kg."""
    above = []
    for cells in table.columns.values() if len(table) > 1 else ():
        first, *below = as_text(cells[:ROWS_UNDER_UNITS]).tolist()
        present = [text for text in below if not is_missing(text)]
        if present and all(map(readings, present)):
            if readings(first):
                return False
            above.append(first)
    return any(
        _UNIT.fullmatch(text) and (not is_missing(text) or _SIGN.search(text)) for text in above
    )


def without_units(table: Table) -> Table:
    if not starts_with_units(table):
        return table
    note = f"Left out as a row of units: {rows_named(table.lines[:1])}."
    return replace(table.take(np.arange(1, len(table))), notes=[*table.notes, note])


def without_totals(table: Table, target: str, real: bool, decimal: Decimal | None) -> Table:
    finder = TotalsFinder(target, real, decimal)
    finder.add(table := without_units(table))
    return without_rows(table, finder.found())


def without_rows(table: Table, totals: NDArray[np.int64]) -> Table:
    """Leaves out the rows that a `TotalsFinder` has found, with a note."""
    if not len(totals):
        return table
    note = f"Rows that look like totals are left out ({len(totals):,}): {rows_named(totals)}."
    return replace(table.take(~np.isin(table.lines, totals)), notes=[*table.notes, note])


def _sums_of_rows_above(values: NDArray[np.float64]) -> list[int]:
    """Returns the rows that each sum the rows since the last such, if they reach the end."""
    sums, running, count = [], 0.0, 0
    for row, value in enumerate(values.tolist()):
        if count >= MIN_SUMMED and value and abs(value - running) <= TOLERANCE * abs(value):
            sums.append(row)
            running, count = 0.0, 0
        elif value:
            running, count = running + value, count + 1
    closes = sums and sums[-1] >= len(values) - CLOSING_ROWS
    # Values of both signs can add up to an ordinary one by chance.
    return sums if closes and abs(values.sum()) > np.abs(values).sum() / 2 else []
