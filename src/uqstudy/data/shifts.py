"""The user's own shifts, from `evaluation.shifts`: labelled rows, or a function of the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from uqstudy.data.encoders.cache import FeatureCache
from uqstudy.data.groups import with_group_inputs
from uqstudy.data.images.decoding import raise_if_unreadable
from uqstudy.data.images.features import image_item
from uqstudy.data.images.folders import labelled_images
from uqstudy.data.images.preparing import decoded
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.prepared import MAX_SHIFTED, Prepared, Shift
from uqstudy.data.rows import Rows
from uqstudy.data.settings import DataSettings
from uqstudy.data.sources import read_labelled_file, read_source, rows_as_written, tables_of
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table
from uqstudy.errors import SettingError, UserError
from uqstudy.runtime.user_code import call_user_code, import_function, names_user_code

FEWEST_ROWS, MOST_ROWS = 10, 10_000  # of a file, of which the rest is left out
Function = Callable[[Any], Any]


def with_shifts(
    data: Prepared,
    shifts: Mapping[str, str],
    settings: DataSettings,
    source: LabelledTable | None = None,
) -> Prepared:
    """Adds the rows of each shift. Pass `source` if the table is read already.

    If `prepare` stored them, another shift would train everything again.
    """
    if not shifts:
        return data
    if isinstance(data.schema, Schema):
        reader: Reader = _OfTable(data, data.schema, settings, source or read_source(settings))
    else:
        reader = _OfImages(data.schema, settings)
    by_name = {}
    for name, origin in shifts.items():
        key = f"evaluation.shifts.{name}"
        try:
            if names_user_code(origin):
                function = partial(
                    call_user_code, key, origin, import_function(origin, Path.cwd(), key)
                )
                by_name[name] = _of_function(function, data, reader)
            else:
                by_name[name] = _of_file(Path(origin), data, reader)
        except SettingError:
            raise
        except UserError as error:
            raise SettingError(key, str(error)) from None
    return replace(data, shifts=by_name)


def _of_function(function: Function, data: Prepared, reader: "Reader") -> Shift:
    reported = reader.changed(function, data.scored.sample(MAX_SHIFTED), in_test_file=True)
    held_out = map(data.rows_to_shift, data.held_out_folds)
    in_test_file = data.summary.held_out_of_test_file
    return Shift(reported, [reader.changed(function, rows, in_test_file) for rows in held_out])


def _of_file(path: Path, data: Prepared, reader: "Reader") -> Shift:
    """The shift in a labelled file or folder.

    Half of its rows or groups are for the report. The others are dealt among the folds.
    """
    if not path.exists():
        raise UserError(f"there is no {path}. Name labelled rows, or a function as file.py:name.")
    rows = reader.labelled(path)
    units, unit_of_row = np.unique(rows.unit_numbers, return_inverse=True)
    half = np.random.default_rng(0).permutation(len(units))[unit_of_row] % 2
    if len(rows) < FEWEST_ROWS or not half.any():
        raise UserError(
            f"{path} has {len(rows)} labelled rows. It needs {FEWEST_ROWS}, and of several groups "
            "or times if the study has those. Add rows."
        )
    choosing = rows.take(half == 1)
    folds = len(data.held_out_folds)
    dealt = [choosing.take(slice(fold, None, folds)) for fold in range(folds)]
    return Shift(rows.take(half == 0), dealt)


@dataclass(frozen=True)
class _OfTable:
    """Reads and changes the rows of a table."""

    data: Prepared
    schema: Schema
    settings: DataSettings
    source: LabelledTable

    def labelled(self, path: Path) -> Rows:
        labelling = replace(self.source.labelling(self.settings), schema=self.schema)
        rows = read_labelled_file(path, labelling, self.settings, list(self.data.pool.cells))[0]
        return rows.sample(MOST_ROWS)

    def changed(self, function: Function, rows: Rows, in_test_file: bool) -> Rows:
        """The rows after the function, which gets the input columns, with numbers as numbers."""
        import pandas as pd

        table = rows_as_written(self._tables[-1 if in_test_file else 0], rows.number)
        values = self.schema.values(table, self.source.parse_options)
        frame = pd.DataFrame(values, columns=list(self.schema.roles))
        numbers = [name for name, role in self.schema.roles.items() if role == "number"]
        result = _of_same_shape(function(frame.astype(dict.fromkeys(numbers, float))), frame.shape)
        if not isinstance(result, pd.DataFrame):
            result = pd.DataFrame(np.asarray(result), columns=frame.columns)
        elif result.index.sort_values().equals(frame.index):  # each row keeps its own target
            result = result.sort_index()
        if exposure := self.schema.exposure:
            result = result.assign(**{exposure: rows.exposure})
        shifted = self.schema.read(
            replace(self.schema.table_of(result), source="The function's result"),
            self.schema.parse_options,
        )
        # The schema's effect of a group includes these rows' own targets.
        group_inputs = rows.x[:, self.schema.group_inputs]
        return with_group_inputs(
            replace(rows, x=shifted.x, status=shifted.status), self.schema, group_inputs
        )

    @cached_property
    def _tables(self) -> list[Table]:
        return tables_of(self.source, self.settings)


@dataclass(frozen=True)
class _OfImages:
    """Reads and changes images."""

    schema: ImageSchema
    settings: DataSettings

    def labelled(self, folder: Path) -> Rows:
        files, codes = labelled_images(folder, self.schema.classes, MOST_ROWS)
        if self.schema.scaling:
            items = [image_item(file, self.schema.intensities) for file in files]
            return Rows.of(
                self.schema.scaling(FeatureCache(self.settings).of(items)[0]), np.array(codes)
            )
        faults: list[str] = []
        pixels = decoded(files, self.schema, faults)
        raise_if_unreadable(faults)
        return Rows.of(pixels, np.array(codes))

    def changed(self, function: Function, rows: Rows, in_test_file: bool) -> Rows:
        """The rows after the function, which gets bytes (rows, channels, size, size)."""
        import torch

        if self.schema.encoder:
            raise UserError(
                "with data.encoder, a study keeps features and no pixels for a function to change. "
                "Save the changed images in a folder for each class, and name that."
            )
        pixels = np.asarray(_of_same_shape(function(torch.tensor(rows.x)), rows.x.shape), float)
        if not np.isfinite(pixels).all():
            raise UserError("the function returned NaN or infinity. Return pixels from 0 to 255.")
        return replace(rows, x=pixels.round().clip(0, 255).astype(np.uint8))


Reader = _OfTable | _OfImages


def _of_same_shape(result: Any, shape: tuple[int, ...]) -> Any:
    if (actual := tuple(getattr(result, "shape", ()))) != shape:
        what = f"the shape {actual}" if actual else f"a {type(result).__name__}"
        raise UserError(
            f"the function got rows of the shape {shape}, and returned {what}. Return all of "
            "them, with the same columns."
        )
    return result
