"""Calibrates every quantile of a real target or a count, whatever shape the model assumes.

If a distribution is right, its CDF at the true targets is uniform. Where held-out rows show that it
is not, each level moves to the share of them that lies below it.

That is done twice. Validation rows alone fit the map under the conformal bound, so that the bound
keeps its guarantee. All held-out rows fit the map above it, which leaves the interval as it is.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqstudy.calibration.calibrator import Relevelling
from uqstudy.data.rows import Rows
from uqstudy.data.ties import step_between
from uqstudy.tasks.intervals import effective_rows
from uqstudy.tasks.regression import RealAnswers
from uqstudy.tasks.statistics import Values
from uqstudy.tasks.task import Answers, collected

_LOWER_LEVELS = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
LEVELS = np.concatenate([_LOWER_LEVELS, [0.5], 1 - _LOWER_LEVELS[::-1]])
ROWS_BEYOND = 5  # that a level needs on each side, and that a tied value needs to be stored
BINS = 10  # of the chi-squared test of uniformity
CHANCE = 2 * (BINS - 1)  # a chi-squared that a right distribution passes in one sample of 30
LEAST_GAP = 1e-9  # between two knots


def fit_shape(answers: Sequence[Answers[Any]], kept: Sequence[float] = ()) -> Relevelling | None:
    """Fits the map for the answers' distribution as it stands. The levels in `kept` do not move.

    The map is shrunk by how much of it chance explains, so a right shape is left alone.
    """
    if not isinstance(answers[0], RealAnswers):
        return None
    pit = collected(answers, "pit")
    rows = Rows.joined([part.rows for part in answers])
    independent_rows = min(
        effective_rows((pit <= level) * 1.0, rows.units, rows.weight) for level in (0.25, 0.5, 0.75)
    )
    row_shares = rows.weights / rows.weights.sum()
    shares, _ = np.histogram(pit.clip(0, 1), BINS, (0, 1), weights=row_shares)
    chi_squared = independent_rows * BINS * np.square(shares - 1 / BINS).sum()
    if chi_squared <= CHANCE:
        return None
    levels = LEVELS[np.minimum(LEVELS, 1 - LEVELS) * independent_rows >= ROWS_BEYOND]
    old = np.quantile(pit, levels, weights=rows.weights, method="inverted_cdf")
    new = levels + (old - levels) * CHANCE / chi_squared
    return _through(old, new, fixed=[0.0, *kept, 1.0])


def _through(old: Values, new: Values, fixed: list[float]) -> Relevelling:
    """Adds the fixed levels, and leaves out the knots that would keep the map from rising."""
    knots = [(level, level) for level in fixed]
    for before, after in zip(old.tolist(), new.tolist(), strict=True):
        gaps = ((before - one, after - other) for one, other in knots)
        if all(min(pair) > LEAST_GAP or max(pair) < -LEAST_GAP for pair in gaps):
            knots.append((before, after))
    rising_old, rising_new = zip(*sorted(knots), strict=True)
    return Relevelling(old=list(rising_old), new=list(rising_new))


def tied_values(answers: Sequence[Answers[Any]]) -> list[float]:
    """The values of a real target that takes few, without the rare ones, which are someone's."""
    y = collected(answers, "y")
    if not answers[0].task.kind.has_density or y.ndim > 1 or not step_between(y):
        return []
    values, counts = np.unique(y, return_counts=True)
    common: list[float] = values[counts >= ROWS_BEYOND].tolist()
    return common if len(common) > 1 else []
