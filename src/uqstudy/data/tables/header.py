"""Finds the header among a file's first rows, and the cells under it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from uqstudy.data.tables.table import Table, check_unique_names, normalise_name, text_cells
from uqstudy.errors import UserError

Line = tuple[int, list[str]]  # a row's number in the file, and its cells
ROWS_SEARCHED = 100
CELLS_PER_CHUNK = 500_000


def non_empty(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(str.strip, line[1])))


def find_header(top: Sequence[Line], expected: Collection[str]) -> tuple[int, int]:
    """Returns the header's position among the first rows, and how many names it matches.

    The header is the first row that is about as full as the others and has most of the `expected`
    names.
    """
    wanted = set(map(normalise_name, expected))
    counts = [sum(map(bool, map(str.strip, cells))) for _, cells in top]
    usual = sorted(counts)[len(counts) // 2]
    # One name may be blank, as above an index column. A title fills a cell or two.
    full = [count >= max(usual - 1, min(usual, 2)) for count in counts]
    matches = [len(wanted.intersection(map(normalise_name, cells))) for _, cells in top]
    position = max(range(len(top)), key=lambda i: (matches[i] * full[i], full[i], -i))
    return position, matches[position]


def tables_under_header(
    lines: Iterable[Line], expected: Collection[str], source: str
) -> Iterator[Table]:
    """Finds the header, and yields the rows below it in chunks."""
    rows = non_empty(lines)
    top = list(islice(rows, ROWS_SEARCHED))
    if not top:
        raise UserError(f"{source} is empty. It needs a header and rows under it.")
    position, _ = find_header(top, expected)
    header = [name.strip() for name in top[position][1]]
    while not header[-1]:
        header.pop()
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    check_unique_names(names, source)
    if position + 1 == len(top):
        raise UserError(f"{source} has a header and no rows under it.")
    rows = chain(top[position + 1 :], rows)
    while chunk := list(islice(rows, max(1, CELLS_PER_CHUNK // len(names)))):
        cells = text_cells([_to_width(line, len(names), source) for line in chunk])
        columns = {name: cells[:, place].copy() for place, name in enumerate(names)}
        yield Table(source, columns, np.array([number for number, _ in chunk]))


def _to_width(line: Line, width: int, source: str) -> list[str]:
    number, cells = line
    if len(cells) == width:
        return cells
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise UserError(
            f"{source}, row {number}: {len(cells)} cells under a header of {width}. "
            "Add the missing separators, or put quotes around a value that holds one."
        )
    return cells[:width]
