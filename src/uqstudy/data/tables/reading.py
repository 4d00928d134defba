"""Reads a table from a file of any supported format, whole or in chunks."""

import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.delimited import CODE_PAGES, detect_encoding, open_bytes, read_delimited
from uqstudy.data.tables.frames import PARQUET, check_rows, parquet_files, read_parquet
from uqstudy.data.tables.header import (
    ROWS_SEARCHED,
    UNNAMED,
    FileRow,
    find_header,
    non_empty,
    tables_under_header,
)
from uqstudy.data.tables.table import Table, cell_text, is_text, join, normalise_name
from uqstudy.errors import UserError
from uqstudy.options import suggest

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 4 * 10**9, 10_000_000, 10_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
OTHER_FORMATS = (".zip", ".7z", ".json", ".jsonl", ".pkl", ".pickle", ".feather", ".npy")
# Programs that write a formula without computing it store nothing or 0 as its value.
_NO_VALUE = re.compile(rb"</f>\s*(<v\s*/>|<v>0?</v>)?\s*</c>")


def read_table(path: Path, expected: Collection[str], options: ParseOptions) -> Table:
    """The whole file. The header is looked for by the `expected` column names."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB. Use a sample of it.")
    parts, rows = [], 0
    for part in read_chunks(path, expected, options, max_rows=MAX_ROWS):
        parts.append(part)
        rows += len(part)
        if len(part.columns) > MAX_COLUMNS:
            raise UserError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")
        check_rows(path, rows, MAX_ROWS)
    table, wanted = join(parts), set(map(normalise_name, expected))
    columns = dict(table.columns)
    for name, cells in reversed(table.columns.items()):  # left by separators that end each line
        if name in wanted or not UNNAMED.fullmatch(name) or not is_text(cells) or any(cells):
            break
        del columns[name]
    return replace(table, columns=columns or table.columns)


def read_chunks(
    path: Path,
    expected: Collection[str],
    options: ParseOptions,
    code_pages: Collection[str] = CODE_PAGES,
    max_rows: float = math.inf,
) -> Iterator[Table]:
    suffix = path.suffix.lower()
    if not (path.is_file() or parquet_files(path)):
        raise UserError(f"There is no file {path}. Check the path.")
    if suffix in OTHER_FORMATS:
        raise UserError(f"{path} is no CSV, Parquet or xlsx file. Unpack it, or save it as one.")
    try:
        if suffix in PARQUET or path.is_dir():
            yield from read_parquet(path, max_rows)
        elif suffix in WORKBOOKS:
            yield from read_workbook(path, expected, options)
        else:
            if max_rows < math.inf:  # far quicker than finding it out by parsing
                check_rows(path, _count_lines(path) - ROWS_SEARCHED, max_rows)
            encoding = options.encoding or detect_encoding(path, code_pages)
            yield from read_delimited(path, expected, encoding, options.header)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {reason}.") from None


def _count_lines(path: Path) -> int:
    with open_bytes(path) as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(2**24), b""))


def read_workbook(path: Path, expected: Collection[str], options: ParseOptions) -> Iterator[Table]:
    """Reads the sheet that was named, or the first visible one with most `expected` names."""
    sheets = _sheets(path, options.sheet)
    tops = {name: list(islice(non_empty(rows), ROWS_SEARCHED)) for name, rows in sheets.items()}
    scores = {
        name: (find_header(top, expected)[1], len(top) > 5) for name, top in tops.items() if top
    }
    if not scores:
        raise UserError(f"{path} is empty. It needs a header and rows under it.")
    chosen, *others = (name for name, score in scores.items() if score == max(scores.values()))
    table = join(list(tables_under_header(sheets[chosen], expected, str(path), options.header)))
    notes = [*table.notes, *_uncomputed_formulas(path, table, expected)]
    if others:
        notes.append(f"Only the sheet '{chosen}' was read. For '{others[0]}', pass --sheet.")
    yield replace(table, notes=notes)


def _sheets(path: Path, wanted: str | None) -> dict[str, list[FileRow]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if wanted is not None:
                names = [n for n in book.sheet_names if normalise_name(n) == normalise_name(wanted)]
                if not names:
                    advice = suggest(wanted, book.sheet_names)
                    raise UserError(f"{path} has no sheet '{wanted}'. {advice}")
            grids = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except CalamineError:
        raise UserError(f"{path} is not a readable workbook. Save it again, or as CSV.") from None
    return {
        name: [(number, list(map(cell_text, row))) for number, row in enumerate(rows, 1)]
        for name, rows in grids.items()
    }


def _uncomputed_formulas(path: Path, table: Table, expected: Collection[str]) -> Iterator[str]:
    """Yields a note for each blank column if formulas lack values. Raises if it is expected."""
    blank = [n for n, cells in table.columns.items() if np.all((cells == "") | (cells == "0"))]
    if not blank or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as book:
        sheets = (book.read(name) for name in book.namelist() if "worksheets/sheet" in name)
        if sum(len(_NO_VALUE.findall(sheet)) for sheet in sheets) < len(table):
            return
    for name in blank:
        problem = (
            f"{path}: '{name}' seems to hold formulas that were never computed. Open the file in "
            "a spreadsheet program and save it."
        )
        if normalise_name(name) in map(normalise_name, expected):
            raise UserError(problem)
        yield problem
