"""Finds the columns that alone predict the target almost perfectly."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.quick_tree import a_tree_reaches
from uqstudy.data.splitting import Fold
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, distinct

LEAK_SCORE = 0.995  # an R² or a balanced accuracy that honest columns hardly reach
ROWS_EXAMINED = 10_000  # bounds the time
# The parts of a code, such as 2004PASS, in which a target may hide.
_PARTS: list[Callable[[str], str]] = [
    lambda text: re.sub(r"[\W\d_]", "", text),
    lambda text: re.split(r"[\W_]", text)[0],
    lambda text: re.split(r"[\W_]", text)[-1],
    lambda text: text[:1],
    lambda text: text[-1:],
]


def leaking_columns(data: Prepared, table: Table) -> list[str]:
    """The columns that alone give the target away.

    The time is left out, along which a trend is meant to be followed.
    """
    from scipy.stats import rankdata

    schema = data.schema
    pool = data.pool
    assert isinstance(schema, Schema)
    # Ranks, so that a long tail decides no score. A gap in one of several gets the middle rank.
    ranks = np.nan_to_num(rankdata(pool.y, axis=0, nan_policy="omit"), nan=len(pool) / 2)
    targets = np.atleast_2d((pool.y if schema.classes else ranks).T)
    folds = [
        Fold(*(positions[:: 1 + len(positions) // ROWS_EXAMINED] for positions in fold))
        for fold in data.plan.folds
    ]
    rows = np.searchsorted(table.lines, pool.number)
    time = data.summary.time and table.find(data.summary.time)

    def views(name: str) -> Iterator[NDArray[Any]]:
        if schema.roles[name] != "group":  # which may well have one target for all its rows
            yield pool.x[:, schema.places[name]]
        if schema.roles[name] in ("category", "group"):
            texts, index = distinct(table[name][rows])
            for part in _PARTS:
                kinds, codes = np.unique(list(map(part, texts)), return_inverse=True)
                if 1 < len(kinds) < len(texts):
                    yield codes[index, None]

    def leaks(name: str) -> bool:
        return any(a_tree_reaches(LEAK_SCORE, x, y, folds) for x in views(name) for y in targets)

    if len(schema.roles) < 2:  # the only input is meant to predict the target
        return []
    spared = {time, *schema.series}
    names = [name for name, role in schema.roles.items() if role != "text" and name not in spared]
    return list(filter(leaks, names))
