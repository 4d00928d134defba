"""Reads a table from a file of any supported format, whole or in chunks."""

from collections.abc import Collection, Iterator
from pathlib import Path

from uqstudy.data.tables.delimited import CODE_PAGES, detect_encoding, read_delimited
from uqstudy.data.tables.frames import read_parquet
from uqstudy.data.tables.header import (
    tables_under_header,
)
from uqstudy.data.tables.table import Table, join
from uqstudy.data.tables.workbooks import read_sheet
from uqstudy.errors import UserError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 4 * 10**9, 10_000_000, 10_000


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
            yield from read_parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            yield from tables_under_header(read_sheet(path), expected, str(path))
        else:
            yield from read_delimited(path, expected, encoding or detect_encoding(path, code_pages))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None
