"""Finds the rows of a spreadsheet that sum up the others."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.settings import Decimal
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.table import Table, is_text
from uqstudy.errors import UserError

CLOSING_ROWS = 5  # at most, such as a total, a mean and a maximum
MIN_SUMMED, MIN_ROWS = 3, 20
TOLERANCE = 1e-6
_TOTAL = re.compile(r"((grand )?totals?|sum|(gesamt)?summe|gesamt(ergebnis)?):?", re.IGNORECASE)


def summary_rows(
    table: Table, target: str, real: bool, decimal: Decimal | None
) -> NDArray[np.bool_]:
    """Returns which rows are totals, subtotals, or closing rows such as an average."""
    found = np.zeros(len(table), np.bool_)
    if len(table) < MIN_ROWS:
        return found
    found[len(table) - _sparse_closing_rows(table) :] = True
    columns = (c for name, c in table.columns.items() if is_text(c) and name != target)
    found[-1] |= any(_TOTAL.fullmatch(c[-1]) and (c == c[-1]).sum() == 1 for c in columns)
    with suppress(UserError):  # the cell is named when the labels are read
        if real and (sums := _sums_of_rows_above(parse_numbers(table, target, decimal))):
            found[sums] = found[sums[-1] :] = True
    return found


def _sparse_closing_rows(table: Table) -> int:
    """Counts the last rows that leave half of the columns empty which all other rows fill."""
    empty = (c == "" if is_text(c) else np.isnan(c) for c in table.columns.values())
    tails = np.array([own[-CLOSING_ROWS:] for own in empty if not own[:-CLOSING_ROWS].any()])
    if not len(tails):
        return 0
    sparse = tails.sum(0) >= max(2, len(tails) / 2)
    return int(sparse[::-1].cumprod().sum())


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
