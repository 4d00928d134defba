"""Warnings about data that would make a study look better than the model is."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.tables.columns import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, rows_named
from uqstudy.data.ties import step_between
from uqstudy.options import listing

LEAK_SCORE = 0.995
COMMON = 0.05  # a share of the rows
ROWS_EXAMINED = 10_000
MIN_CLASS_ROWS, MAX_COLUMNS_NAMED = 5, 10
WILD_GAP, MIN_USUAL_VALUES = 10, 10


def audit_table(data: Prepared, table: Table, rows: Rows) -> list[str]:
    """`rows` are all the rows of the `table`, encoded."""
    schema, classes = data.schema, data.schema.classes
    assert isinstance(schema, Schema)
    numbers = {} if classes else {schema.target: rows.y}
    for column, place in zip(schema.columns, schema.places.values(), strict=True):
        if type(column) is NumberColumn:
            numbers[column.name] = column.values(rows.x[:, place.start].astype(np.float64))
    wild = filter(None, (wild_values(table, name, values) for name, values in numbers.items()))
    inputs = {name: own for name, own in schema.places.items() if schema.roles[name] != "text"}
    return [
        *islice(wild, MAX_COLUMNS_NAMED),
        *leaking_columns(data.training_rows(0), data.validation_rows(0), inputs),
        *repeated_rows(data, "remove them, or split by data.group"),
        *(rare_classes(data, classes) if classes else ties(data.train, schema.target)),
    ]


def leaking_columns(train: Rows, validation: Rows, inputs: dict[str, slice]) -> list[str]:
    """Warns of columns that alone predict the validation targets almost perfectly."""
    from scipy.stats import rankdata
    from sklearn.metrics import r2_score, recall_score
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    real = train.y.dtype.kind == "f"
    train, validation = train.sample(ROWS_EXAMINED), validation.sample(ROWS_EXAMINED)
    x, y, held_x, held_y = train.x, train.y, validation.x, validation.y
    if real:  # as ranks, so that a long tail does not decide the score
        ranks = rankdata(np.concatenate([y, held_y]))
        y, held_y = ranks[: len(y)], ranks[len(y) :]
    notes = []
    for name, columns in inputs.items() if len(inputs) > 1 else ():
        tree = (DecisionTreeRegressor if real else DecisionTreeClassifier)(random_state=0)
        guess = tree.set_params(max_depth=12).fit(x[:, columns], y).predict(held_x[:, columns])
        if real:
            score = r2_score(held_y, guess)
        else:
            score = recall_score(held_y, guess, labels=np.unique(held_y), average="macro")
        if score >= LEAK_SCORE and held_y.min() < held_y.max():
            notes.append(
                f"Column '{name}' alone gives the target away. If it will not be known when you "
                "predict, set it to ignored in data.columns."
            )
    return notes


def repeated_rows(data: Prepared, remedy: str) -> list[str]:
    """Warns of held-out rows that equal a training row."""
    known = set(_hashes(train := data.train))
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
    """Names the rows that lie ten times as far from the median as all the others.

    A long tail has no such gap. A code for a missing value, or a total, does.
    """
    distances = np.abs(values - np.median(values))
    steps = np.unique(distances)
    gaps = np.flatnonzero(steps[1:] > WILD_GAP * steps[:-1])
    gaps = gaps[gaps >= max(MIN_USUAL_VALUES, len(steps) // 2)]
    if not len(gaps):
        return None
    rows = np.flatnonzero(distances > steps[gaps[0]])
    return (
        f"'{name}' has values far from all its others in "
        f"{rows_named(table.lines[rows])}. If they stand for gaps or are totals, empty those cells."
    )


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
