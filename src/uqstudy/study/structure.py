"""Applies what is found in a table (its group, its time, a count as target), and says why."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.counts import looks_like_counts, varies_like_counts
from uqstudy.data.preparing import find_copies, plain_inputs
from uqstudy.data.settings import DataSettings
from uqstudy.data.structure import find_group, find_time
from uqstudy.data.tables.labelled import LabelledTable, describe_columns
from uqstudy.data.tables.roles import parse_ordered
from uqstudy.data.tables.table import Table, distinct
from uqstudy.study.presets import Raw


def with_structure(
    source: LabelledTable, requested: DataSettings, turned_off: Collection[str]
) -> tuple[LabelledTable, DataSettings, dict[str, str]]:
    """Looks for the `group` and the `time` that the user has neither named nor `turned_off`.

    Returns the table and the settings with what it found, and a sentence on each, by that key.
    """
    y, table = source.y, source.table
    spared = {table.find(name) for name, role in requested.columns.items() if role != "date"}
    found: Raw = {"group_copies": "group" not in turned_off}
    reasons, time = {}, requested.time
    if not (time or requested.group or "time" in turned_off) and (
        own := find_time(source, y, spared)
    ):
        found["time"] = time = own.column
        reasons["time"] = f"The rows are split by time, on '{own.column}', because {own.reason}."
    if not requested.group and "group" not in turned_off:
        own = find_group(source, y, spared | {time or ""})
        if own and not (
            time and _recurs(table, own.column, parse_ordered(table, time, source.parse_options))
        ):
            found["group"] = own.column
            reasons["group"] = (
                f"'{own.column}' groups the rows, because {own.reason}. It is no input, and the "
                "results are for new groups."
            )
    requested = requested.model_copy(update=found)
    described = describe_columns(table, source.target, source.classes, requested)
    source = replace(described, held_out=source.held_out)
    if not (requested.group or time) and (copies := find_copies(source, y, requested)) is not None:
        share = (np.bincount(copies)[copies] > 1).mean()
        reasons["group"] = (
            f"{share:.0%} of the rows have a copy or a near copy, which stays in their part."
        )
    return source, requested, reasons


def with_counts(source: LabelledTable, requested: DataSettings) -> tuple[LabelledTable, list[str]]:
    """Takes a real target for a count if it is one, unless the user has named the task.

    A few whole numbers stay classes. The sentence that it returns then names the flag.
    """
    y = source.numbers
    if requested.known_task() or not looks_like_counts(y):
        return source, []
    if source.classes:
        return source, [f"'{source.target}' looks like a count. If it is one, pass --task count."]
    if not varies_like_counts(plain_inputs(source, requested)[0], y):
        return source, []
    return replace(source, task="count"), [
        f"'{source.target}' is taken for a count. To undo that, pass --task regression."
    ]


def _recurs(table: Table, name: str, times: NDArray[Any]) -> bool:
    """Whether the latest rows mostly share the column's values with earlier ones, as shops do."""
    index, late = distinct(table[name])[1], times > np.quantile(times, 0.8)
    return bool(np.isin(index[late], index[~late]).mean() > 0.7) if late.any() else False
