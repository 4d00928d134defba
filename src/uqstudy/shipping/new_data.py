"""Reads a new table or image folder in chunks, as an export's training data was read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import suggest
from uqstudy.data.images.decoding import decode_into, raise_if_unreadable
from uqstudy.data.images.folders import some_images_under
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.rows import EncodedRows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.labels import class_code
from uqstudy.data.tables.new_files import read_like
from uqstudy.data.tables.numbers import is_missing, parse_numbers
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, distinct
from uqstudy.errors import UserError, existing
from uqstudy.shipping.export import Export

IMAGES_PER_CHUNK = 512


@dataclass(frozen=True)
class NewRows:
    rows: EncodedRows
    table: Table | None  # None for images
    parse_options: ParseOptions
    y: NDArray[np.float64] | None = None  # targets or class codes, and NaN for a row without one

    def labelled(self, classes: bool) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Returns which rows have a target, and those targets."""
        y = np.full(len(self.rows.x), np.nan) if self.y is None else self.y
        return ~np.isnan(y), y[~np.isnan(y)].astype(np.int64 if classes else np.float64)


def read_new(
    export: Export,
    source: Path,
    given: ParseOptions,
    labels: bool = False,
    group: str | None = None,
) -> Iterator[NewRows]:
    """With `labels`, it also reads the target column or the class folders, if they are there."""
    schema = export.metadata.inputs
    if isinstance(schema, ImageSchema):
        return _images(schema, source, labels)
    return _table(schema, source, given, labels, group or export.metadata.calibrator.group_column)


def _table(
    schema: Schema, source: Path, given: ParseOptions, labels: bool, group: str | None
) -> Iterator[NewRows]:
    for table, options in read_like(schema, source, given):
        y = _targets(schema, table, options) if labels and schema.target in table else None
        yield NewRows(schema.read(table, options, group), table, options, y)


def _targets(schema: Schema, table: Table, given: ParseOptions) -> NDArray[np.float64]:
    if not schema.classes:
        return parse_numbers(table, schema.target, given.decimal)
    texts, index = distinct(table[schema.target])
    codes = [class_code(text, schema.classes) for text in texts]
    for place, (text, code) in enumerate(zip(texts, codes, strict=True)):
        if code is None and not is_missing(text):
            problem = f"is a class that the model never saw. {suggest(text, schema.classes)}"
            raise table.fault(schema.target, int((index == place).argmax()), problem)
    return np.array(codes, dtype=np.float64)[index]


def _images(schema: ImageSchema, source: Path, labels: bool) -> Iterator[NewRows]:
    root = source if existing(source).is_dir() else source.parent
    files, faults = some_images_under(source) if source.is_dir() else [source], []
    y = (
        _folder_classes([file.relative_to(root) for file in files], root, schema)
        if labels
        else None
    )
    for start in range(0, len(files), IMAGES_PER_CHUNK):
        chunk = slice(start, start + IMAGES_PER_CHUNK)
        x = schema.blank(len(files[chunk]))
        faults += decode_into(x, files[chunk], schema.encode)
        if not faults:  # else the rest is read only to name all of them
            names = [file.relative_to(root).as_posix() for file in files[chunk]]
            rows = EncodedRows({"file": names}, x, schema.status(x))
            yield NewRows(rows, None, ParseOptions(), None if y is None else y[chunk])
    raise_if_unreadable(faults)


def _folder_classes(
    files: list[Path], root: Path, schema: ImageSchema
) -> NDArray[np.float64] | None:
    """Returns None unless some folder has the name of a class."""
    folders = [file.parts[0] if len(file.parts) > 1 else "" for file in files]
    codes = {name: class_code(name, schema.classes) for name in folders}
    if all(code is None for code in codes.values()):
        return None
    for name, code in codes.items():
        if name and code is None:
            problem = f"is a class that the model never saw. {suggest(name, schema.classes)}"
            raise UserError(f"The folder {root / name} {problem}")
    return np.array([codes[name] for name in folders], dtype=np.float64)
