"""Finds the header among a file's first rows, and the cells under it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from uqstudy.data.tables.table import Table, fold, refuse_duplicates, text_cells
from uqstudy.errors import UserError

Line = tuple[int, list[str]]  # a row's number in the file, and its cells
ROWS_SEARCHED = 100
CELLS_PER_CHUNK = 500_000


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(str.strip, line[1])))


def find_header(top: Sequence[Line], expected: Collection[str]) -> tuple[int, int]:
    """The position of the first row that is full and has the most expected names; and how many."""
    wanted = set(map(fold, expected))
    counts = [sum(map(bool, map(str.strip, cells))) for _, cells in top]
    usual = sorted(counts)[len(counts) // 2]
    # One name may be blank, as above an index column. A title fills a cell or two.
    full = [count >= max(usual - 1, min(usual, 2)) for count in counts]
    matches = [len(wanted.intersection(map(fold, cells))) for _, cells in top]
    position = max(range(len(top)), key=lambda i: (matches[i] * full[i], full[i], -i))
    return position, matches[position]


def tables_under_header(
    lines: Iterable[Line], expected: Collection[str], source: str
) -> Iterator[Table]:
    rows = filled(lines)
    top = list(islice(rows, ROWS_SEARCHED))
    if not top:
        raise UserError(f"{source} is empty. It needs a header and rows under it.")
    position, _ = find_header(top, expected)
    header = [name.strip() for name in top[position][1]]
    while not header[-1]:
        header.pop()
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    refuse_duplicates(names, source)
    if position + 1 == len(top):
        raise UserError(f"{source} has a header and no rows under it.")
    rows = chain(top[position + 1 :], rows)
    while chunk := list(islice(rows, max(1, CELLS_PER_CHUNK // len(names)))):
        cells = text_cells([_fitted(line, len(names), source) for line in chunk])
        columns = {name: cells[:, place].copy() for place, name in enumerate(names)}
        yield Table(source, columns, np.array([number for number, _ in chunk]))


def _fitted(line: Line, width: int, source: str) -> list[str]:
    number, cells = line
    if len(cells) == width:
        return cells
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise UserError(
            f"{source}, row {number}: {len(cells)} cells under a header of {width}. "
            "Add the missing separators, or put quotes around a value that holds one."
        )
    return cells[:width]
