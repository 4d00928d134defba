"""Divides rows among training, validation, calibration and test."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.errors import UserError

Index = NDArray[np.intp]
Take = Callable[[Index, int], tuple[Index, Index]]  # (rows, count) -> (left over, taken)
ROWS_PER_STRATUM = 50


def split_rows(rows: int, shares: dict[str, float], take: Take) -> dict[str, Index]:
    """Returns the row numbers of each part. The rows that no share takes are for training."""
    rest, parts = np.arange(rows), {}
    for name, share in shares.items():
        parts[name] = rest[:0]
        if share:
            rest, parts[name] = take(rest, min(max(2, round(share * rows)), len(rest) - 1))
            if len(parts[name]) < 2 or len(rest) < 4:
                raise UserError(
                    f"data.split: too few rows are left for {name} or for training. "
                    "Add rows, lower the shares, or split by a column with more values."
                )
    return {name: np.sort(part) for name, part in {"train": rest, **parts}.items()}


def stratified(labels: NDArray[Any], seed: int) -> Take:
    """Keeps the shares of classes, or of a real target's deciles, alike in every part."""
    from sklearn.model_selection import train_test_split

    labels = strata_of(labels)

    def take(rows: Index, count: int) -> tuple[Index, Index]:
        last_of_class = np.bincount(labels[rows])[labels[rows]] == 1
        pool = rows[~last_of_class]
        count = min(count, len(pool) - 1)
        possible = min(count, len(pool) - count) >= len(np.unique(labels[pool]))
        rest, taken = train_test_split(
            pool, test_size=count, stratify=labels[pool] if possible else None, random_state=seed
        )
        return np.concatenate([rest, rows[last_of_class]]), taken

    return take


def by_group(groups: Index, seed: int) -> Take:
    """Takes whole groups, in a random order."""
    return by_order(np.random.default_rng(seed).permutation(groups.max() + 1)[groups])


def by_order(keys: NDArray[Any]) -> Take:
    """Takes the rows with the highest keys. Rows with one key stay together."""

    def take(rows: Index, count: int) -> tuple[Index, Index]:
        values, sizes = np.unique(keys[rows], return_counts=True)
        from_top = sizes[::-1].cumsum()
        taken = keys[rows] >= values[::-1][np.abs(from_top - count).argmin()]
        return rows[~taken], rows[taken]

    return take


def strata_of(y: NDArray[Any]) -> NDArray[Any]:
    """The classes themselves, or up to ten quantile groups of a real target."""
    if y.dtype.kind != "f":
        return y
    count = int(np.clip(len(y) // ROWS_PER_STRATUM, 1, 10))
    return y.argsort(kind="stable").argsort() * count // len(y)
