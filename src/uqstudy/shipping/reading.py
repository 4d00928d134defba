"""Reads new rows from a data frame, a file or a folder, as an export's training rows were read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqstudy.data.audit import wild_values
from uqstudy.data.images.decoding import decode_into, raise_if_unreadable
from uqstudy.data.images.folders import some_images_under, unread_note
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.rows import NO_CLASS, Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.delimited import CODE_PAGES, UNICODE
from uqstudy.data.tables.labelled import class_code, class_codes, has_label, without_placeholders
from uqstudy.data.tables.numbers import is_missing, parse_numbers
from uqstudy.data.tables.reading import read_chunks
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table
from uqstudy.data.tables.totals import TotalsFinder, without_rows, without_units
from uqstudy.data.tables.weights import check_counts, without_weightless
from uqstudy.errors import UserError, existing
from uqstudy.networks.inputs import InputSpec, network_input
from uqstudy.networks.tensor_schema import ExportSchema, TensorSchema
from uqstudy.options import suggest
from uqstudy.shipping.seen_rows import SeenRows

IMAGES_PER_CHUNK = 512


@dataclass
class RowReader:
    schema: ExportSchema
    named: Collection[str] = ()  # the columns whose cells the rows keep, beside the identifiers
    given: ParseOptions = field(default_factory=ParseOptions)
    # Whether to read any targets and dates too, and leave out totals and the `seen` rows.
    labelled: bool = False
    seen: SeenRows = field(default_factory=SeenRows)
    takes_arrays: bool = False  # whose columns go by position
    check: Callable[[Table | None], None] = lambda table: None  # of each chunk; None for images
    notes: dict[str, None] = field(default_factory=dict)  # on what was left out, in order

    def read(self, source: Path) -> Iterator[Rows]:
        """Yields the rows of a file or a folder in chunks."""
        if isinstance(schema := self.schema, TensorSchema):
            self.check(None)
            return iter([schema.read_file(source, self.labelled)])
        chunks = (
            self._images(schema, source)
            if isinstance(schema, ImageSchema)
            else self._table(schema, source)
        )
        return self._unseen(chunks, source) if self.labelled else chunks

    def read_in_memory(self, rows: Any) -> tuple[pd.Index | None, Rows]:
        """Returns any index that a data frame, lists or tensors have, and the encoded rows."""
        if isinstance(schema := self.schema, TensorSchema):
            return rows.index if isinstance(rows, pd.DataFrame) else None, schema.read(rows)
        frame = _as_frame(_with_names(rows, list(schema.roles)) if self.takes_arrays else rows)
        return frame.index, schema.read_frame(frame, self.named)

    def _unseen(self, chunks: Iterator[Rows], source: Path) -> Iterator[Rows]:
        seen = new = 0
        for rows in chunks:
            trained = self.seen.among(rows, self.schema)
            seen, new = seen + int(trained.sum()), new + int((~trained).sum())
            yield rows.take(~trained)
        if seen and not new:
            raise UserError(f"{source} has only rows that the model trained on. Use newer rows.")
        if seen:
            self.notes[f"{seen:,} rows that the model trained on are left out."] = None

    def _table(self, schema: Schema, source: Path) -> Iterator[Rows]:
        totals = self._totals(schema, source) if self.labelled else np.empty(0, np.int64)
        for chunk, (table, options) in enumerate(read_like(schema, source, self.given)):
            if self.labelled:
                table = without_rows(table if chunk else without_units(table), totals)
                weight = self._weight(schema, table)
                table = without_weightless(
                    table, schema.target, weight, schema.exposure, options.decimal
                )
            self.check(table)
            self.notes |= dict.fromkeys(table.notes)
            if self.labelled:
                rows = schema.read(table, options, self.named)
                rows = schema.weighted(rows, table, options) if weight else rows
            else:
                rows = schema.read_new(table, options, self.named, top=not chunk)
            if self.labelled and schema.target in table:
                rows = replace(rows, y=self._targets(schema, table, options))
            if self.labelled and schema.first_date:
                rows = replace(rows, time=schema.first_date.numbers(table, options))
            yield rows

    def _weight(self, schema: Schema, table: Table) -> str | None:
        """The column of weights, if this file has one and targets for it."""
        if not schema.weight or schema.target not in table:
            return None
        if schema.weight not in table:
            self.notes[f"There is no column '{schema.weight}', so all rows weigh the same."] = None
        return schema.weight if schema.weight in table else None

    def _totals(self, schema: Schema, source: Path) -> NDArray[np.int64]:
        """A totals row may lack a target, and so may the rows that follow it."""
        of_all, of_labelled = (
            TotalsFinder(schema.target, not schema.classes, self.given.decimal) for _ in range(2)
        )
        for chunk, (table, _) in enumerate(read_like(schema, source, self.given)):
            of_all.add(table := table if chunk else without_units(table))
            if schema.target in table:
                of_labelled.add(table.take(has_label(table[schema.target], bool(schema.classes))))
        return np.union1d(of_all.found(), of_labelled.found())

    def _targets(self, schema: Schema, table: Table, options: ParseOptions) -> NDArray[Any]:
        table = without_placeholders(table, schema.target, schema.missing)
        if classes := schema.classes:
            return class_codes(
                table,
                schema.target,
                classes,
                lambda text: None if is_missing(text) else _unknown(text, classes),
            )
        y = parse_numbers(table, schema.target, options.decimal)
        if schema.counts:
            check_counts(table, schema.target, y)
        if (known := ~np.isnan(y)).any() and (
            wild := wild_values(table.take(known), schema.target, y[known])
        ):
            self.notes[wild] = None
        return y

    def _images(self, schema: ImageSchema, source: Path) -> Iterator[Rows]:
        self.check(None)
        root = source if existing(source).is_dir() else source.parent
        files, faults = some_images_under(source) if source.is_dir() else [source], []
        self.notes |= dict.fromkeys(unread_note(source, files) if source.is_dir() else [])
        names = np.array([file.relative_to(root).as_posix() for file in files], dtype=object)
        y = _classes_of_folders(names, root, schema.classes) if self.labelled else None
        for start in range(0, len(files), IMAGES_PER_CHUNK):
            chunk = slice(start, start + IMAGES_PER_CHUNK)
            x = schema.blank(len(files[chunk]))
            faults += decode_into(x, files[chunk], schema.encode)
            if not faults:  # else the rest is read only to name all of them
                yield Rows.of(x, None if y is None else y[chunk], cells={"file": names[chunk]})
        raise_if_unreadable(faults)


def where_labels_are(schema: ExportSchema) -> str:
    if isinstance(schema, ImageSchema):
        return "a folder named after a class"
    return f"a value in '{schema.target}'"


def _as_frame(rows: Any) -> pd.DataFrame:
    try:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    except (ValueError, TypeError) as error:
        raise UserError(f"The rows should be a data frame, or lists by column: {error}") from None
    if not len(frame):
        raise UserError("The data frame has no rows.")
    return frame


def _with_names(rows: Any, names: list[str]) -> Any:
    """Columns go by name if the rows have any of these names, and else by position."""
    if isinstance(rows, pd.DataFrame | Mapping) and any(name in rows for name in names):
        return rows
    if isinstance(rows, pd.DataFrame):
        numbered = rows.columns.dtype.kind == "i" or names[0] == "x0"
        return rows.set_axis(names, axis=1) if numbered and rows.shape[1] == len(names) else rows
    values = network_input(InputSpec(shape=[len(names)]).as_rows(rows))
    return pd.DataFrame(values.double().numpy(), columns=names)


def _classes_of_folders(names: NDArray[Any], root: Path, classes: list[str]) -> NDArray[Any] | None:
    """Returns None unless some folder has the name of a class."""
    folders = [name.partition("/")[0] if "/" in name else "" for name in names]
    codes = {name: class_code(name, classes) for name in folders}
    if all(code is None for code in codes.values()):
        return None
    for name in (name for name, code in codes.items() if name and code is None):
        raise UserError(f"The folder {root / name} {_unknown(name, classes)}")
    return np.array([NO_CLASS if codes[name] is None else codes[name] for name in folders])


def _unknown(name: str, classes: list[str]) -> str:
    return f"is a class that the model never saw. {suggest(name, classes)}"


def read_like(
    schema: Schema, path: Path, given: ParseOptions
) -> Iterator[tuple[Table, ParseOptions]]:
    """Yields each chunk, with the decimal mark and date order to read it by.

    A column's first proof of its format holds for all chunks. If a chunk needs a proof that has
    not come yet, the rest of the file is searched for one.
    """
    numbers = [column for column in schema.columns if isinstance(column, NumberColumn)]
    proven: dict[str, str] = {}
    searched = False
    for table in _chunks(schema, path, given):
        proven |= schema.proven_formats(table, proven)
        open_columns = (column for column in numbers if column.name not in proven)
        if not searched and any(own.is_ambiguous(table[own.name]) for own in open_columns):
            searched = True
            for later in _chunks(schema, path, given):
                proven |= schema.proven_formats(later, proven)
        yield schema.with_formats(table, given, proven)


def _chunks(schema: Schema, path: Path, given: ParseOptions) -> Iterator[Table]:
    for chunk in read_chunks(path, schema.required, given, [_code_page(schema)]):
        table = chunk if given.header else schema.named_by_position(chunk)
        schema.check_columns(table)
        yield table


def _code_page(schema: Schema) -> str:
    """A few rows cannot tell code pages apart, so the training file's is the only candidate.

    A training file of plain ASCII says nothing about the code page of new files.
    """
    page = schema.parse_options.encoding
    proven = page and page not in UNICODE and not schema.model_dump_json().isascii()
    return page if page and proven else CODE_PAGES[0]
