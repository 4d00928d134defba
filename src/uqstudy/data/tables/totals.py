"""Finds the rows of a spreadsheet that sum up the others."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.settings import Decimal
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.table import Cells, Table, is_text, join, rows_named
from uqstudy.errors import UserError

CLOSING_ROWS = 5  # at most, such as a total, a mean and a maximum
MIN_SUMMED, MIN_ROWS = 3, 20
TOLERANCE = 1e-6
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
            self.gaps[name] += int(_empty(cells).sum())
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
        empty = {name: _empty(cells) for name, cells in last.columns.items()}
        tails = np.array([own for name, own in empty.items() if own.sum() == self.gaps[name]])
        sparse = tails.reshape(-1, len(last)).sum(0) >= max(2, len(tails) / 2)
        return int(sparse[::-1].cumprod().sum())


def without_totals(table: Table, target: str, real: bool, decimal: Decimal | None) -> Table:
    finder = TotalsFinder(target, real, decimal)
    finder.add(table)
    return without_rows(table, finder.found())


def without_rows(table: Table, totals: NDArray[np.int64]) -> Table:
    """Leaves out the rows that a `TotalsFinder` has found, with a note."""
    if not len(totals):
        return table
    note = f"Rows that look like totals are left out ({len(totals):,}): {rows_named(totals)}."
    return replace(table.take(~np.isin(table.lines, totals)), notes=[*table.notes, note])


def _empty(cells: Cells) -> NDArray[np.bool_]:
    return cells == "" if is_text(cells) else np.isnan(cells)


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
