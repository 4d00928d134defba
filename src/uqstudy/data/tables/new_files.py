"""Reads a new file in chunks, in the one format that the whole file has."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns import NumberColumn
from uqstudy.data.tables.delimited import CODE_PAGES, UNICODE
from uqstudy.data.tables.reading import read_chunks
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table


def read_like(
    schema: Schema, path: Path, given: ParseOptions
) -> Iterator[tuple[Table, ParseOptions]]:
    """Yields each chunk, with the decimal mark and date order to read it by.

    A column's first proof of its format holds for all chunks. If a chunk needs a proof that has
    not come yet, the rest of the file is searched for one.
    """
    numbers = [column for column in schema.columns if isinstance(column, NumberColumn)]
    proven: dict[str, Any] = {}
    searched = False

    def learn_from(table: Table) -> None:
        for column in numbers:
            if column.name not in proven:
                found = column.format_of(table[column.name])
                if own := found.decimal or found.date_order:
                    proven[column.name] = own

    for table in _chunks(schema, path, given):
        learn_from(table)
        open_columns = (column for column in numbers if column.name not in proven)
        if not searched and any(own.is_ambiguous(table[own.name]) for own in open_columns):
            searched = True
            for later in _chunks(schema, path, given):
                learn_from(later)
        of_file = {
            "decimal": next((own for own in proven.values() if own in ("point", "comma")), None),
            "date_order": next((own for own in proven.values() if own in ("dmy", "mdy")), None),
        }
        known = given.model_copy(update={k: getattr(given, k) or v for k, v in of_file.items()})
        yield replace(table, formats=dict(proven)), schema.parse_options_for(table, known)


def _chunks(schema: Schema, path: Path, given: ParseOptions) -> Iterator[Table]:
    for chunk in read_chunks(path, schema.roles, given, [_code_page(schema)]):
        table = chunk if given.header else schema.named_by_position(chunk)
        schema.check_columns(table)
        yield table


def _code_page(schema: Schema) -> str:
    """A few rows cannot tell code pages apart, so the training file's is the only candidate.

    If the model knows only ASCII, then that file proved none.
    """
    page = schema.parse_options.encoding
    proven = page and page not in UNICODE and not schema.model_dump_json().isascii()
    return page if page and proven else CODE_PAGES[0]
