"""Warnings about data that would make a study look better than the model is."""

import re
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.tables.columns.column import Status
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, as_text, rows_named
from uqstudy.data.ties import step_between
from uqstudy.options import listing

COMMON = 0.05  # a share of the rows
MIN_CLASS_ROWS, MAX_COLUMNS_NAMED = 5, 10
WILD_GAP, MIN_USUAL_VALUES = 10, 10
_NINES = re.compile(r"-?9{3,}(\.9+)?|-99")


def audit_table(
    data: Prepared, table: Table, rows: Rows, tested: Table, leaks: list[str]
) -> list[str]:
    """`rows` are all the rows of the `table`, encoded. The test rows come from `tested`."""
    schema, classes = data.schema, data.schema.classes
    assert isinstance(schema, Schema)
    numbers = {} if classes else {schema.target: rows.y}
    for column, place in zip(schema.columns, schema.places.values(), strict=True):
        if type(column) is NumberColumn:
            numbers[column.name] = column.values(rows.x[:, place.start].astype(np.float64))
    wild = filter(None, (wild_values(table, name, values) for name, values in numbers.items()))
    leaking = (
        f"Column '{name}' alone gives the target away. If it will not be known when you predict, "
        "set it to ignored in data.columns."
        for name in leaks
    )
    return [
        *islice(wild, MAX_COLUMNS_NAMED),
        *leaking,
        *repeated_rows(data, "remove them, or split by data.group", table, tested),
        *(rare_classes(data, classes) if classes else []),
        *(ties(data.train, schema.target) if schema.task == "regression" else []),
    ]


def repeated_rows(
    data: Prepared, remedy: str, table: Table | None = None, tested: Table | None = None
) -> list[str]:
    """Warns of held-out rows that equal a training row."""

    def hashes(part: Rows, source: Table | None) -> list[int]:
        cells: list[Any] = [map(np.ndarray.tobytes, part.x), part.y.tolist(), part.exposures]
        if source is not None:  # rare levels share a code, so only their text tells them apart
            rows = np.searchsorted(source.lines, part.number)
            rare = (part.status == Status.RARE_LEVEL).T
            cells += [
                np.where(own, as_text(source[name][rows]), "").tolist()
                for name, own in zip(data.schema.roles, rare, strict=True)
                if own.any()
            ]
        return [hash(tuple(cell for cell in row if cell != "")) for row in zip(*cells, strict=True)]

    known = set(hashes(data.train, table))
    validation = data.pool.take(slice(len(data.train), None))
    held_out = (
        hashes(validation, table) + hashes(data.calibration, table) + hashes(data.test, tested)
    )
    repeats = sum(h in known for h in held_out)
    if not repeats:
        return []
    return [
        f"{repeats:,} of {len(held_out):,} held-out rows repeat a training row. If they are "
        f"copies, they flatter every method: {remedy}."
    ]


def rare_classes(data: Prepared, classes: list[str]) -> list[str]:
    every = np.concatenate([own.y for own in (data.pool, data.calibration, data.test)])
    trained, counts = (np.bincount(y, minlength=len(classes)) for y in (data.train.y, every))
    absent = [f"'{classes[code]}'" for code in np.flatnonzero(trained == 0)]
    tiny = [f"'{classes[c]}' ({counts[c]})" for c in np.flatnonzero(counts < MIN_CLASS_ROWS)]
    untrained = f"No training row has the class {listing(absent)}, so no method can learn it."
    too_few = (
        f"Too few rows to learn or to test a class: {listing(tiny)}. The accuracy says nothing "
        "about such a class. Add rows, or merge it with another."
    )
    return [untrained] * bool(absent) + [too_few] * bool(tiny)


def wild_values(table: Table, name: str, values: NDArray[np.float64]) -> str | None:
    if not (wild := far_from_the_rest(values)).any():
        return None
    return (
        f"'{name}' has values far from all its others in "
        f"{rows_named(table.lines[wild])}. If they stand for gaps or are totals, empty those cells."
    )


def far_from_the_rest(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which values lie ten times as far from the median as all others, or are nines set apart.

    A long tail has no such gap. A code for a missing value, or a total, does.
    """
    distances = np.abs(values - np.median(values))
    steps = np.unique(distances)
    gaps = np.flatnonzero(steps[1:] > WILD_GAP * steps[:-1])
    gaps = gaps[gaps >= max(MIN_USUAL_VALUES, len(steps) // 2)]
    wild = distances > (steps[gaps[0]] if len(gaps) else np.inf)
    for end in (values.min(), values.max()):
        others = values[(values != end) & ~wild]
        if _NINES.fullmatch(f"{end:.10g}") and len(np.unique(others)) > 1:
            gap = np.abs(others - end).min()
            wild |= (values == end) & (gap > np.ptp(others) or end < 0 <= others.min())
    return wild


def ties(train: Rows, target: str) -> list[str]:
    """Warns of a real target whose values repeat, on which a density could spike."""
    values, counts = np.unique(train.y, return_counts=True)
    if step := step_between(train.y):
        return [
            f"The target '{target}' has only {len(values)} distinct values. So that no density "
            f"wins by spiking on them, each counts as a range {step:.3g} wide, in training and in "
            "the NLL. If they are labels, set data.task to classification."
        ]
    if counts.max() < max(10, COMMON * len(train.y)):
        return []
    return [
        f"The target '{target}' is {values[counts.argmax()]:g} in "
        f"{counts.max() / len(train.y):.0%} of the training rows. A flexible density lowers its "
        "NLL by spiking there, so compare the methods by CRPS too."
    ]
