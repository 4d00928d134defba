"""Reads new rows from a data frame, a file or a folder, as an export's training rows were read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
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
from uqstudy.data.seen_rows import SeenRows, encoded_keys, raw_keys
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.delimited import CODE_PAGES, UNICODE
from uqstudy.data.tables.labelling import Labelling, unknown_class
from uqstudy.data.tables.labels import Labels
from uqstudy.data.tables.reading import read_chunks
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table
from uqstudy.data.tables.totals import starts_with_units, without_units
from uqstudy.errors import UserError, existing
from uqstudy.networks.inputs import InputSpec, network_input
from uqstudy.networks.tensor_schema import ExportSchema, TensorSchema

IMAGES_PER_CHUNK = 512


class OnlyTrainingRows(UserError):
    """A file of labelled rows that holds no new one."""


@dataclass
class RowReader:
    """Reads and encodes new rows for one export."""

    schema: ExportSchema
    named: Collection[str] = ()  # the columns whose cells the rows keep, beside the identifiers
    given: ParseOptions = field(default_factory=ParseOptions)
    # Whether to read any targets, weights and times too, and leave out totals and the `seen` rows.
    labelled: bool = False
    seen: SeenRows = field(default_factory=SeenRows)
    takes_arrays: bool = False  # whose columns go by position
    scales_bytes: bool = True
    keeps_values: bool = False  # of the inputs, which reasons show
    kept: Collection[str] = ()  # further columns for the output, which must be there
    answers_all: bool = False  # even a file's totals and units, as a request must
    check: Callable[[Table | None], None] = lambda table: None  # of each chunk; None for images
    on_seen: Callable[[Rows], None] = lambda rows: None  # is given the rows that are left out
    notes: dict[str, None] = field(default_factory=dict)  # on what was left out, in order

    def read(self, source: Path) -> Iterator[Rows]:
        """Yields the rows of a file or a folder in chunks."""
        chunks: Iterator[Rows]
        if isinstance(schema := self.schema, TensorSchema):
            self.check(None)
            chunks = iter([schema.read_file(source, self.labelled)])
        elif isinstance(schema, ImageSchema):
            chunks = self._images(schema, source)
        else:
            chunks = (self._labelled if self.labelled else self._unlabelled)(schema, source)
        return self._unseen(chunks, source) if self.labelled else chunks

    def read_in_memory(self, rows: Any) -> tuple[pd.Index | None, Rows]:
        """Returns any index that a data frame, lists or tensors have, and the encoded rows."""
        if isinstance(schema := self.schema, TensorSchema):
            return rows.index if isinstance(rows, pd.DataFrame) else None, schema.read(rows)
        if self.takes_arrays:
            rows = _with_names(rows, list(schema.roles), self.scales_bytes)
        frame = _as_frame(rows)
        if isinstance(schema, ImageSchema):
            return frame.index, schema.read_frame(frame)
        return frame.index, self._encoded(schema, schema.table_of(frame), schema.parse_options)

    def _encoded(self, schema: Schema, table: Table, options: ParseOptions) -> Rows:
        for name in self.kept:
            table[name]  # raises for one that is absent or repeated
        rows = schema.read(table, options, [*self.named, *schema.copied, *self.kept])
        return replace(rows, values=schema.values(table, options)) if self.keeps_values else rows

    def _unlabelled(self, schema: Schema, source: Path) -> Iterator[Rows]:
        """Yields the rows to score.

        Totals and units keep their place, as `skipped`. The target is never looked at.
        """
        finder = schema.totals_finder()
        labelling = Labelling.of(schema)
        chunks = chain(read_like(schema, source, self.given), [None])
        for number, (chunk, following) in enumerate(pairwise(chunks)):
            assert chunk
            table, options = chunk
            self.notes |= dict.fromkeys(table.notes)
            if self.answers_all:
                yield self._encoded(schema, schema.readable(table), options)
                continue
            finder.add(table)
            skipped = np.isin(table.lines, finder.totals(finished=following is None))
            skipped[:1] |= number == 0 and starts_with_units(table)
            rows = self._encoded(schema, schema.blanked(table, skipped), options)
            yield replace(rows, skipped=skipped, group=labelling.groups(table))

    def _labelled(self, schema: Schema, source: Path) -> Iterator[Rows]:
        def chunks() -> Iterator[tuple[Table, ParseOptions]]:
            for number, (table, options) in enumerate(read_like(schema, source, self.given)):
                yield table if number else without_units(table), options

        labelling = replace(Labelling.of(schema), time=schema.ordered_by)
        totals = labelling.totals_in((table for table, _ in chunks()), self.given.decimal)
        for as_written, options in chunks():
            labelling = self._fitting(labelling, as_written)
            table = labelling.cleaned(as_written, options.decimal, totals)
            self.check(table)
            self.notes |= dict.fromkeys(table.notes)
            rows = labelling.read(table, options, self.named)
            for place, name in enumerate(schema.targets or [schema.target]):
                if schema.task in ("regression", "count") and name in table:
                    note = wild_values(table, name, rows.of_target(place).y)
                    self.notes |= dict.fromkeys(filter(None, [note]))
            yield replace(rows, values=schema.values(table, options)) if self.takes_arrays else rows

    def _fitting(self, labelling: Labelling, table: Table) -> Labelling:
        """The labelling for this file. It can be judged without weights, but not without groups."""
        group = labelling.group
        has_targets = bool(labelling.of_each(table))
        if group and group not in table:
            if has_targets:
                raise UserError(
                    f"{table.source} has no column '{group}', which groups the rows. Add it, or "
                    "name another with --group. If no two rows belong together, pass --group none."
                )
            self.notes[f"There is no column '{group}', so each row counts by itself."] = None
        if (weight := labelling.weight) and has_targets and weight not in table:
            self.notes[f"There is no column '{weight}', so all rows weigh the same."] = None
            return replace(labelling, weight=None)
        return labelling

    def _unseen(self, chunks: Iterator[Rows], source: Path) -> Iterator[Rows]:
        seen = new = 0
        for rows in chunks:
            if self.takes_arrays:
                keys = raw_keys(rows.x if rows.values is None else rows.values)
            else:
                keys = encoded_keys(rows.x, self.schema)
            trained = self.seen.among(keys, len(rows))
            rows = replace(rows, values=None)
            seen += int(trained.sum())
            new += int((~trained).sum())
            self.on_seen(rows.take(trained))
            yield rows.take(~trained)
        if seen and not new:
            raise OnlyTrainingRows(
                f"{source} has only rows that the model trained on. Use newer rows."
            )
        if seen:
            self.notes[f"{seen:,} rows that the model trained on are left out."] = None

    def _images(self, schema: ImageSchema, source: Path) -> Iterator[Rows]:
        self.check(None)
        root = source if existing(source).is_dir() else source.parent
        files = some_images_under(source) if source.is_dir() else [source]
        faults = []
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
    return "a value in every target" if schema.targets else f"a value in '{schema.target}'"


def _as_frame(rows: Any) -> pd.DataFrame:
    try:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    except (ValueError, TypeError) as error:
        raise UserError(f"The rows should be a data frame, or lists by column: {error}") from None
    if not len(frame):
        raise UserError("The data frame has no rows.")
    return frame


def _with_names(rows: Any, names: list[str], scales_bytes: bool) -> Any:
    """The rows with the inputs' names: by position, unless they have some of those already."""
    if isinstance(rows, pd.DataFrame | Mapping) and any(name in rows for name in names):
        return rows
    if isinstance(rows, pd.DataFrame):
        numbered = rows.columns.dtype.kind == "i" or names[0] == "x0"
        return rows.set_axis(names, axis=1) if numbered and rows.shape[1] == len(names) else rows
    values = InputSpec(shape=[len(names)]).as_rows(rows)
    values = network_input(values) if scales_bytes else values
    return pd.DataFrame(values.double().numpy(), columns=names)


def _classes_of_folders(names: NDArray[Any], root: Path, classes: list[str]) -> NDArray[Any] | None:
    """Each image's class by its folder, or None if no folder has the name of a class."""
    folders = [name.partition("/")[0] if "/" in name else "" for name in names]
    labels = Labels.of(classes)
    codes = {name: labels.only(name) for name in set(folders)}
    if all(code is None for code in codes.values()):
        return None
    for name, code in codes.items():
        if name and code is None:
            raise UserError(f"The folder {root / name} {unknown_class(name, classes)}")
    return np.array([NO_CLASS if codes[name] is None else codes[name] for name in folders])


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
        if not searched and any(
            open_column.is_ambiguous(table[open_column.name]) for open_column in open_columns
        ):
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
    """The code page to try: the training file's, as a few rows cannot tell them apart.

    A training file of plain ASCII says nothing about the code page of new files.
    """
    page = schema.parse_options.encoding
    proven = page and page not in UNICODE and not schema.model_dump_json().isascii()
    return page if page and proven else CODE_PAGES[0]
