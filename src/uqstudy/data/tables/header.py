"""Finds the header among a file's first rows, the rows under it, and any notes below those."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, tee

import numpy as np

from uqstudy.data.tables.table import Table, normalise_name, repeated_names, rows_named, text_cells
from uqstudy.errors import UserError

Line = tuple[int, list[str]]  # a row's number in the file, and its cells
ROWS_SEARCHED = 100
CELLS_PER_CHUNK = 500_000
MAX_FOOTER_ROWS = 20
UNNAMED = re.compile(r"column \d+")


def filled(line: Line) -> int:
    return sum(map(bool, map(str.strip, line[1])))


def non_empty(lines: Iterable[Line]) -> Iterator[Line]:
    return filter(filled, lines)


def find_header(top: Sequence[Line], expected: Collection[str]) -> tuple[int, int]:
    """Returns the header's position among the first rows, and how many names it matches.

    The header is the first row that is about as full as the others and has most of the `expected`
    names.
    """
    wanted = set(map(normalise_name, expected))
    counts = list(map(filled, top))
    usual = sorted(counts)[len(counts) // 2]
    # One name may be blank, as above an index column. A title fills a cell or two.
    full = [count >= max(usual - 1, min(usual, 2)) for count in counts]
    matches = [len(wanted.intersection(map(normalise_name, cells))) for _, cells in top]
    position = max(range(len(top)), key=lambda i: (matches[i] * full[i], full[i], -i))
    return position, matches[position]


def tables_under_header(
    lines: Iterable[Line], expected: Collection[str], source: str, header: bool
) -> Iterator[Table]:
    """Yields the rows in chunks. A row of empty cells is a row too, unless it closes the file."""
    lines, preview = tee(lines)
    top = list(islice(non_empty(preview), ROWS_SEARCHED))
    del preview  # or it would keep every later row in memory
    if not top:
        raise UserError(f"{source} is empty. It needs a header and rows under it.")
    usual = Counter(len(cells) for _, cells in top).most_common(1)[0][0]
    if header:
        number, cells = top[find_header(top, expected)[0]]
        given = [name.strip() for name in cells]
    else:
        number, given = next(n for n, cells in top if len(cells) == usual) - 1, [""] * usual
    named = max((place for place, name in enumerate(given, 1) if name), default=usual)
    # Unnamed columns at the end hold notes or nothing, if the other rows are as wide.
    width = len(given) if len(given) == usual else named
    names = [name or f"column {place}" for place, name in enumerate(given[:width], 1)]
    above = [own for own, _ in top if own < number + (not header)]
    notes = [f"Left out as a title above the table: {rows_named(above)}."] if above else []
    footer: list[int] = []
    rows = _data_rows((own for own in lines if own[0] > number), named, footer)
    size = max(1, CELLS_PER_CHUNK // width)
    chunk = list(islice(rows, size))
    if not chunk:
        raise UserError(f"{source} has a header and no rows under it.")
    while chunk:
        grid = text_cells([_to_width(line, named, width, source) for line in chunk])
        columns = {name: grid[:, place].copy() for place, name in enumerate(names)}
        numbers, chunk = np.array([own for own, _ in chunk]), list(islice(rows, size))
        if footer and not chunk:
            notes.append(f"Left out as a note under the table: {rows_named(footer)}.")
        yield Table(source, columns, numbers, repeated=repeated_names(names), notes=list(notes))


def _data_rows(lines: Iterable[Line], width: int, footer: list[int]) -> Iterator[Line]:
    """Holds back rows that may close the file, and adds to `footer` those that do.

    A note is a short row after an empty one, or text alone in the first cell of a short row or
    after an empty one. A line without any separator is no row, unless there is only one column.
    """
    held: list[Line] = []
    for line in lines:
        cells = line[1]
        if not held and len(cells) >= width and cells[0].strip():
            yield line
            continue
        short, count = len(cells) < width, filled(line)
        after_gap = bool(held) and width > 1
        alone = count == 1 and any(map(str.isalpha, cells[0]))
        if not count or (short and after_gap) or (alone and (short or after_gap)):
            held.append(line)
        else:
            yield from _between_rows(held, width)
            held.clear()
            yield line
    closing = [line for line in held if filled(line)]
    if len(closing) > MAX_FOOTER_ROWS:
        yield from closing
    else:
        footer += [number for number, _ in closing]


def _between_rows(held: list[Line], width: int) -> Iterator[Line]:
    for line in held:
        if filled(line):
            yield line
        elif len(line[1]) >= width or width == 1:
            yield line[0], [""] * width


def _to_width(line: Line, named: int, width: int, source: str) -> list[str]:
    number, cells = line
    if len(cells) == width:
        return cells
    if len(cells) < named or (len(cells) > width and any(map(str.strip, cells[named:]))):
        raise UserError(
            f"{source}, row {number}: {len(cells)} cells under a header of {named}. "
            "Add the missing separators, or put quotes around a value that holds one."
        )
    return (cells + [""] * width)[:width]
