"""Warnings about data that would make a study look better than the model is."""

import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.tables.columns.column import Status
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, rows_named
from uqstudy.data.ties import step_between
from uqstudy.options import listing

COMMON = 0.05  # a share of the rows
MIN_CLASS_ROWS, MAX_COLUMNS_NAMED = 5, 10
WILD_GAP, MIN_USUAL_VALUES = 10, 10
_NINES = re.compile(r"-?9{3,}(\.9+)?|-99")


def audit_table(data: Prepared, table: Table, rows: Rows, leaks: list[str]) -> list[str]:
    """`rows` are all the rows of the `table`, encoded."""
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
        *repeated_rows(data, "remove them, or split by data.group"),
        *(rare_classes(data, classes) if classes else ties(data.train, schema.target)),
    ]


def repeated_rows(data: Prepared, remedy: str) -> list[str]:
    """Warns of held-out rows that equal a training row."""
    train = data.train  # rare levels share a code, so rows that have one only seem equal
    known = set(_hashes(train.take(~(train.status == Status.RARE_LEVEL).any(1))))
    parts = data.pool.take(slice(len(train), None)), data.calibration, data.test
    held_out = [own for part in parts for own in _hashes(part)]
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


def _hashes(part: Rows) -> list[int]:
    return [hash((x.tobytes(), y)) for x, y in zip(part.x, part.y.tolist(), strict=True)]
