"""Reads the cells of an Excel or OpenDocument workbook."""

from collections.abc import Iterator
from pathlib import Path

from uqstudy.data.tables.header import (
    Line,
)
from uqstudy.data.tables.table import cell_text
from uqstudy.errors import UserError


def read_sheet(path: Path) -> Iterator[Line]:
    """The first sheet that has anything on it."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = map(book.get_sheet_by_name, book.sheet_names)
            rows = next((s.to_python(skip_empty_area=False) for s in sheets if s.height), [])
    except CalamineError:
        raise UserError(f"{path} is not a readable workbook. Save it again, or as CSV.") from None
    return ((number, list(map(cell_text, row))) for number, row in enumerate(rows, 1))
