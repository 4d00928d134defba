"""Fits conformal bounds: one for all rows, or one within each class or group (Vovk 2012)."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqstudy.calibration import conformal
from uqstudy.calibration.context import group_keys
from uqstudy.calibration.settings import BY_CLASS, Evaluation

WIDEST = 1 - 1e-12  # the widest central interval that float64 tells from the whole line
NAMED = 10  # classes or groups in a note
Fitted = tuple[dict[str, Any], list[str]]  # fields of `CalibrationParams`, and notes on them


class Scored(NamedTuple):
    """The rows that set the bounds."""

    scores: Tensor  # see `conformal.scores`
    y: Tensor
    group: NDArray[Any] | None


def fit_bounds(rows: Scored, settings: Evaluation, classes: list[str] | None) -> Fitted:
    coverage, needed = settings.coverage, conformal.rows_needed(settings.coverage)
    bound = conformal.bound(rows.scores, coverage)
    if math.isinf(bound):
        reason = (
            f"it takes {needed} calibration rows, and there are {len(rows.y)}. "
            "Raise data.split.calibration"
        )
    elif bound > WIDEST and not classes:
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
    elif classes and settings.coverage_by == BY_CLASS:
        return _by_class(rows, bound, coverage, classes)
    elif rows.group is not None:
        return _by_group(rows.scores, rows.group, bound, settings, real=not classes)
    else:
        return {"bound": bound}, []
    return {}, [
        f"There is no finite conformal bound at {100 * coverage:g}% coverage: {reason}. "
        "Sets and intervals are the model's own, with no guarantee."
    ]


def _by_class(rows: Scored, overall: float, coverage: float, classes: list[str]) -> Fitted:
    bounds = [
        conformal.bound(rows.scores[rows.y == code], coverage) for code in range(len(classes))
    ]
    fields = {"bound": overall, "class_bounds": [min(bound, 1.0) for bound in bounds]}
    small = [name for name, bound in zip(classes, bounds, strict=True) if math.isinf(bound)]
    note = (
        f"These classes have under {conformal.rows_needed(coverage)} rows to calibrate on, so "
        f"they are in every prediction set: {_named(small)}. Raise data.split.calibration."
    )
    return fields, [note] if small else []


def _by_group(
    scores: Tensor, group: NDArray[Any], overall: float, settings: Evaluation, real: bool
) -> Fitted:
    """A small or unseen group gets the widest bound, or one that halves the overall misses."""
    keys, index = group_keys(group)
    by_group = scores[torch.from_numpy(index.argsort(kind="stable"))].split(
        np.bincount(index).tolist()
    )
    bounds = [conformal.bound(own, settings.coverage) for own in by_group]
    largest = WIDEST if real else 1.0
    found = {k: min(b, largest) for k, b in zip(keys, bounds, strict=True) if math.isfinite(b)}
    stricter = min(conformal.bound(scores, (1 + settings.coverage) / 2), float(scores.max()))
    cautious = min(max(overall, stricter, *found.values()), largest)
    small = [key for key in keys if key not in found]
    note = (
        f"These values of '{settings.group_column}' have under "
        f"{conformal.rows_needed(settings.coverage)} rows to calibrate on: {_named(small)}. Like "
        "unseen values, they get a cautious bound and no guarantee."
    )
    fields = {"bound": cautious, "group_bounds": found, "group_column": settings.group_column}
    return fields, [note] if small else []


def _named(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:NAMED]) + more
