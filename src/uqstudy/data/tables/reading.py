"""Reads CSV, TSV, Parquet, xlsx and data frames, in chunks."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np

from uqstudy.data.tables.header import (
    CELLS_PER_CHUNK,
    ROWS_SEARCHED,
    Line,
    filled,
    find_header,
    tables_under_header,
)
from uqstudy.data.tables.table import Cells, Table, join, refuse_duplicates, spell, text_cells
from uqstudy.errors import UserError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 4 * 10**9, 10_000_000, 10_000
BYTES_FOR_ENCODING = 2**26
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
CODE_PAGES = ("cp1252", "cp1250", "cp1251")
SEPARATORS = "\t;,|"


def read_table(path: Path, expected: Collection[str], encoding: str | None) -> Table:
    """The whole file. The header is looked for by the `expected` column names."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB. Use a sample of it.")
    parts, rows = [], 0
    for part in read_chunks(path, expected, encoding):
        parts.append(part)
        rows += len(part)
        if len(part.columns) > MAX_COLUMNS:
            raise UserError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")
        if rows > MAX_ROWS:
            raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    return join(parts)


def read_chunks(
    path: Path,
    expected: Collection[str],
    encoding: str | None,
    code_pages: Collection[str] = CODE_PAGES,
) -> Iterator[Table]:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            yield from _parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            yield from tables_under_header(_sheet(path), expected, str(path))
        else:
            yield from _delimited(path, expected, encoding or _encoding(path, code_pages))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def from_frame(frame: Any, source: str, first_row: int = 1) -> Table:
    """A pandas data frame as a table."""
    names = [str(name).strip() for name in frame.columns]
    refuse_duplicates(names, source)
    columns = {name: _cells(column) for name, (_, column) in zip(names, frame.items(), strict=True)}
    return Table(source, columns, np.arange(len(frame)) + first_row)


def _cells(column: Any) -> Cells:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return np.asarray(column.array)
    return text_cells([spell(value) for value in column.to_numpy(object, na_value=None)])


def _parquet(path: Path) -> Iterator[Table]:
    from pyarrow import ArrowException, parquet

    try:
        file, rows = parquet.ParquetFile(path), 0
        if not file.metadata.num_rows:
            raise UserError(f"{path} has a header and no rows under it.")
        for batch in file.iter_batches(max(1, CELLS_PER_CHUNK // file.metadata.num_columns)):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield from_frame(frame, str(path), rows + 1)
            rows += len(frame)
    except ArrowException:
        raise UserError(f"{path} is not a readable Parquet file. Save it again.") from None


def _sheet(path: Path) -> Iterator[Line]:
    """The first sheet that has anything on it."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = map(book.get_sheet_by_name, book.sheet_names)
            rows = next((s.to_python(skip_empty_area=False) for s in sheets if s.height), [])
    except CalamineError:
        raise UserError(f"{path} is not a readable workbook. Save it again, or as CSV.") from None
    return ((number, list(map(spell, row))) for number, row in enumerate(rows, 1))


def _encoding(path: Path, code_pages: Collection[str]) -> str:
    with path.open("rb") as file:
        start = file.read(BYTES_FOR_ENCODING)
    candidates = [*UNICODE, *code_pages]
    found = chardet.detect(
        start,
        max_bytes=BYTES_FOR_ENCODING,
        include_encodings=candidates,
        compat_names=False,
        no_match_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"


def _delimited(path: Path, expected: Collection[str], encoding: str) -> Iterator[Table]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = list(islice(file, 3 * ROWS_SEARCHED))
            separator = max(SEPARATORS, key=lambda s: _fit_of(s, top, expected))
            file.seek(0)
            if file.read(1) != "\ufeff":  # a byte order mark that the codec left in
                file.seek(0)
            for table in tables_under_header(_lines(file, separator), expected, str(path)):
                yield replace(table, separator=separator, encoding=encoding)
    except UnicodeError:
        raise UserError(
            f"{path} is not text in {encoding}. Name its encoding (--encoding, or data.encoding), "
            "or save it as CSV in UTF-8."
        ) from None
    except csv.Error as error:
        raise UserError(f"{path} is not readable as CSV: {error}. Check its quotes.") from None


def _lines(text: Iterable[str], separator: str) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    last = 0
    for cells in reader:
        yield last + 1, cells
        last = reader.line_num


def _fit_of(separator: str, top: list[str], expected: Collection[str]) -> tuple[int, int]:
    """How many expected names it brings out, then how many rows it cuts as it cuts the header."""
    lines = list(filled(_lines(top, separator)))
    if not lines:
        return 0, 0
    position, matches = find_header(lines, expected)
    width = len(lines[position][1])
    return matches, Counter(len(cells) for _, cells in lines)[width] * (width > 1)
