"""Divides the training rows into folds, for cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Part
from uqstudy.data.splitting import Index, strata_of
from uqstudy.errors import SettingError


def with_folds(
    parts: dict[str, Part],
    folds: int | None,
    seed: int,
    classes: list[str] | None,
    groups: dict[str, Index | None],
) -> dict[str, Part]:
    """Gives each training row its fold, and each test row the fold that it joins in a refit.

    `groups` has the group of each row of a part, if the split is by group.
    """
    if not folds:
        return parts
    check_folds(folds, parts["train"].y, classes, groups.get("train"))
    return parts | {
        name: replace(part, fold=assign_folds(part.y, folds, seed, groups.get(name)))
        for name, part in parts.items()
        if name in ("train", "test")
    }


def assign_folds(y: NDArray[Any], folds: int, seed: int, groups: Index | None = None) -> Index:
    """Returns each row's fold. Folds are stratified by the target, and keep groups whole."""
    strata, random = strata_of(y), np.random.default_rng(seed)
    if groups is None:
        shuffled = random.permutation(len(y))
        by_stratum = shuffled[strata[shuffled].argsort(kind="stable")]
        return by_stratum.argsort() % folds
    # Largest first, each group joins the fold that has least of the group's own strata.
    groups = np.unique(groups, return_inverse=True)[1]
    counts = np.zeros((groups.max() + 1, strata.max() + 1), np.float32)
    np.add.at(counts, (groups, strata), 1)
    shares, filled = counts / counts.sum(0).clip(min=1), np.zeros((folds, counts.shape[1]))
    shuffled, fold_of = random.permutation(len(counts)), np.zeros(len(counts), np.intp)
    for group in shuffled[(-counts.sum(1))[shuffled].argsort(kind="stable")]:
        fold_of[group] = (filled @ shares[group] + 1e-9 * filled.sum(1)).argmin()
        filled[fold_of[group]] += shares[group]
    return fold_of[groups]


def most_folds(y: NDArray[Any], classes: list[str] | None, groups: Index | None) -> tuple[int, str]:
    """Returns how many folds these rows allow, and a phrase that says what limits them."""
    limits = [(len(y) // 2, f"there are only {len(y)} rows to divide")]
    if groups is not None:
        count = len(np.unique(groups))
        limits.append((count, f"only {count} groups are left to divide"))
    if classes:
        codes, counts = np.unique(y, return_counts=True)
        rarest, count = classes[codes[counts.argmin()]], int(counts.min())
        limits.append((count, f"the class '{rarest}' has only {count} of the rows to divide"))
    return min(limits)


def check_folds(
    folds: int, y: NDArray[Any], classes: list[str] | None, groups: Index | None
) -> None:
    most, reason = most_folds(y, classes, groups)
    if folds > most:
        remedy = f"Lower it to {most}" if most > 1 else "Set it to null"
        raise SettingError("data.split.folds", f"is {folds}, and {reason}. {remedy}, or add rows.")
