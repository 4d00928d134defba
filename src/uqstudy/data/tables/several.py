"""A table with several targets, which are all numbers or all labels that are yes or no."""

from dataclasses import replace

import numpy as np

from uqstudy.data.rows import constant_target
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.labelled import (
    MIN_ROWS,
    LabelledTable,
    check_keys_of_task,
    describe_columns,
    target_column,
)
from uqstudy.data.tables.labelling import Labelling
from uqstudy.data.tables.roles import infer_task
from uqstudy.data.tables.table import Table, is_empty, rows_named
from uqstudy.data.tables.yes_or_no import is_yes_or_no
from uqstudy.errors import SettingError
from uqstudy.options import TaskName

KEY = "data.target"


def label_several(table: Table, settings: DataSettings) -> LabelledTable:
    """Finds the task and the columns' roles. Keeps the rows that have any of the targets."""
    names = [target_column(table, name, settings) for name in settings.targets]
    for place, name in enumerate(names):
        if name in names[:place]:
            raise SettingError(KEY, f"names '{name}' twice. Remove one.")
    labelling = Labelling(
        names[0],
        "regression",
        None,
        settings.missing,
        settings.weight,
        settings.exposure,
        several=names,
    )
    with_gaps = table
    for of_target in labelling.of_each(table):
        with_gaps = of_target.with_gaps(with_gaps)
    task = settings.known_task() or _task_of(with_gaps, names)
    check_keys_of_task(settings, task, [])
    table = replace(labelling, task=task).cleaned(table, settings.decimal)
    gaps = np.column_stack([is_empty(table[name]) for name in names])
    if (whole_rows := (~gaps.any(1)).sum()) < MIN_ROWS:
        problem = f"only {whole_rows} rows have every target, and a study needs {MIN_ROWS}."
        raise SettingError(KEY, f"{problem} '{names[gaps.sum(0).argmax()]}' has the most gaps.")
    source = describe_columns(_with_any(table, gaps), names[0], None, settings, task)
    check_variation(source.y, names, task, "row")
    return source


def check_variation(y: np.ndarray, names: list[str], task: TaskName, row: str) -> None:
    if problem := constant_target(y, names, task == "labels", row):
        raise SettingError(KEY, problem)


def _task_of(table: Table, names: list[str]) -> TaskName:
    labels = [name for name in names if is_yes_or_no(table[name])]
    if labels == names:
        return "labels"
    classes = [name for name in names if infer_task(table[name]) == "classification"]
    if not classes:
        return "regression"
    odd = next((name for name in classes if name not in labels), classes[0])
    raise SettingError(
        KEY,
        f"'{odd}' holds classes. Several targets must all be numbers, or all be yes or no. Study "
        "it by itself or, if it is a number, pass --task regression or --task count.",
    )


def _with_any(table: Table, gaps: np.ndarray) -> Table:
    has_none = np.asarray(gaps.all(1))
    has_some = gaps.any(1) & ~has_none
    notes = list(table.notes)
    if has_none.any():
        lines = table.lines[has_none]
        notes.append(f"Rows without a target are left out ({len(lines):,}): {rows_named(lines)}.")
    if has_some.any():
        notes.append(
            f"{has_some.sum():,} rows lack some targets. They train the others, and test none."
        )
    return replace(table.take(~has_none), notes=notes)
