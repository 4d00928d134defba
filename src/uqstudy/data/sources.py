"""Reads a study's tables: its own or a built-in one, and any further files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.builtin import BUILT_IN
from uqstudy.data.rows import Rows
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.labelled import (
    LabelledTable,
    label,
    split_off_classes,
    with_target,
    with_times,
)
from uqstudy.data.tables.labelling import Labelling
from uqstudy.data.tables.reading import read_table
from uqstudy.data.tables.several import label_several
from uqstudy.data.tables.table import Table
from uqstudy.data.times import timed_rows
from uqstudy.errors import UserError


def rows_as_written(table: Table, numbers: NDArray[np.int64]) -> Table:
    """The rows with these values of `Rows.number`."""
    return table.take(np.searchsorted(table.lines, numbers))


def tables_of(source: LabelledTable, settings: DataSettings) -> list[Table]:
    """The study's table, and then any separate one of test rows."""
    tests = filter(None, [settings.test_path])
    return [source.table, *(read_other(Path(path), source.roles, settings) for path in tests)]


def read_source(settings: DataSettings) -> LabelledTable:
    built_in = BUILT_IN.get(settings.source)
    if built_in is None:
        used = [name for name, role in settings.columns.items() if role != "ignored"]
        table = read_table(Path(settings.path), [*used, *settings.targets], settings)
        source = (label_several if len(settings.targets) > 1 else label)(table, settings)
        return with_times(source, settings.time)
    x, y = built_in.make(settings.rows or built_in.rows or 0)
    inputs = {f"x{place}" if x.shape[1] > 1 else "x": column for place, column in enumerate(x.T)}
    table = Table(settings.source, inputs | {"y": y}, np.arange(len(y)) + 1)
    implied_settings = {
        "target": "y",
        "task": built_in.task,
        "columns": dict.fromkeys(inputs, "number"),
    }
    return label(table, settings.model_copy(update=implied_settings))


def read_other(path: Path, expected: Collection[str], settings: DataSettings) -> Table:
    """Reads a study's further file. `data.sheet` applies only to the training file."""
    return read_table(path, expected, settings.model_copy(update={"sheet": None}))


def read_labelled_file(
    path: Path, labelling: Labelling, settings: DataSettings, named: Collection[str] = ()
) -> tuple[Rows, NDArray[Any], Table]:
    """Returns a further file's rows, the inputs of held-out classes, and the rows as written."""
    schema = labelling.schema
    target = labelling.target
    assert schema
    as_written = read_other(path, [*schema.required, target], settings)
    for name in schema.targets or [target]:
        if name not in as_written:
            raise UserError(
                f"{path} has no labels. Add the column '{name}'.{as_written.header_advice}"
            )
    every_class = replace(labelling, classes=[*(schema.classes or ()), *settings.hold_out])
    labelled = every_class.cleaned(as_written, settings.decimal)
    for name in schema.targets or [target]:
        labelled = with_target(labelled, name)
    table, held_out = split_off_classes(labelled, target, settings.hold_out)
    if len(table) < 2:
        raise UserError(f"{path} needs at least two rows with a value in '{target}'.")
    table, options = schema.with_formats(table, settings)
    if settings.time:
        time = table.find(settings.time)
        times = labelling.times(table, options)
        assert times is not None
        table = timed_rows(table, time, times)
    rows = labelling.read(table, options, named)
    return rows, schema.read(held_out, options).x, table
