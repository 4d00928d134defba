"""Reads CSV and TSV, detecting the encoding and the separator."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import chardet

from uqstudy.data.tables.header import (
    ROWS_SEARCHED,
    Line,
    find_header,
    non_empty,
    tables_under_header,
)
from uqstudy.data.tables.table import Table
from uqstudy.errors import UserError

BYTES_FOR_ENCODING = 2**26
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
CODE_PAGES = ("cp1252", "cp1250", "cp1251")
SEPARATORS = "\t;,|"


def detect_encoding(path: Path, code_pages: Collection[str]) -> str:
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


def read_delimited(path: Path, expected: Collection[str], encoding: str) -> Iterator[Table]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            top = list(islice(file, 3 * ROWS_SEARCHED))
            separator = max(SEPARATORS, key=lambda s: _separator_score(s, top, expected))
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


def _separator_score(separator: str, top: list[str], expected: Collection[str]) -> tuple[int, int]:
    """Rates a separator by the expected names found, then by rows as wide as the header."""
    lines = list(non_empty(_lines(top, separator)))
    if not lines:
        return 0, 0
    position, matches = find_header(lines, expected)
    width = len(lines[position][1])
    return matches, Counter(len(cells) for _, cells in lines)[width] * (width > 1)
