"""Thresholds for an error rate or a recall, which hold with 95% confidence."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.guarantees import ROUNDING
from uqstudy.data.splitting import Index
from uqstudy.tasks.intervals import independent_units
from uqstudy.tasks.statistics import Values, Weights, of_rows, weight_below

RISK = 0.05  # that the certificate is wrong
THRESHOLDS = 100  # that are tried: one for each percent of the rows


@dataclass(frozen=True)
class Outcomes:
    """For each held-out row: how unsure the model was, and whether it was wrong."""

    doubt: NDArray[np.float64]
    wrong: NDArray[np.bool_]
    group: Index | None = None
    weight: Weights = None

    def under(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many rows each threshold accepts, and how many are wrong. A group counts as one."""
        accepted = weight_below(self.doubt, self.weight, thresholds, "right")
        wrong = weight_below(
            self.doubt[self.wrong], of_rows(self.weight, self.wrong), thresholds, "right"
        )
        if self.group is None and self.weight is None:
            return accepted, wrong
        masks = (self.doubt <= threshold for threshold in thresholds)
        units = np.array(
            [independent_units(of_rows(self.group, n), of_rows(self.weight, n)) for n in masks]
        )
        return units, wrong * units / accepted.clip(min=1e-300)


def certified_threshold(validation: Outcomes, calibration: Outcomes, rate: float) -> float | None:
    """The loosest threshold whose error rate is under `rate` with 95% confidence, if any.

    Validation rows fix the thresholds and the one to start from. Calibration rows then test
    them from strict to loose and stop at the first failure, so the search costs no confidence
    (fixed-sequence testing; Angelopoulos et al. 2021, "Learn then Test").
    """
    thresholds = _thresholds(validation)
    accepted, wrong = validation.under(thresholds)
    ratio = len(calibration.doubt) / len(validation.doubt)
    expected = binomial_p_values(accepted * ratio, (wrong + 0.5) * ratio, rate)
    thresholds = thresholds[len(expected) - 1 - expected[::-1].argmin() :]
    passed = int(np.cumprod(binomial_p_values(*calibration.under(thresholds), rate) <= RISK).sum())
    return float(thresholds[passed - 1]) if passed else None


def rows_needed(outcomes: Outcomes, rate: float) -> int | None:
    """Estimates the calibration rows needed to certify `rate`, at the error rates seen.

    Returns None if even the surest rows are wrong too often.
    """
    accepted, wrong = outcomes.under(_thresholds(outcomes))
    needs = [
        _accepted_rows_needed(errors / rows, rate) * accepted[-1] / rows
        for rows, errors in zip(accepted, wrong, strict=True)
        if errors < rate * rows
    ]
    return math.ceil(min(needs)) if needs else None


def _accepted_rows_needed(seen_rate: float, rate: float) -> int:
    rows = math.ceil(math.log(RISK) / math.log1p(-rate))  # the fewest, with no error at all
    while binomial_p_values(rows, seen_rate * rows, rate) > RISK and rows < 1e12:
        rows = math.ceil(rows * 1.1)
    return rows


def _thresholds(outcomes: Outcomes) -> NDArray[np.float64]:
    """Returns thresholds midway between scores, so that rounding moves no row across one."""
    values = np.unique(outcomes.doubt)
    between = np.append((values[:-1] + values[1:]) / 2, np.finfo(np.float64).max)
    levels = np.quantile(outcomes.doubt, np.linspace(0, 1, THRESHOLDS + 1)[1:], method="lower")
    return np.unique(between[np.searchsorted(values, levels)])


def binomial_p_values(rows: Any, errors: Any, rate: float) -> Any:
    """The binomial chance of so few errors if their true rate were `rate`."""
    from scipy.special import betainc

    right = np.maximum(rows - errors, 0)
    return np.where(right > 0, betainc(np.maximum(right, 1e-9), errors + 1, 1 - rate), 1.0)


def recall_threshold(
    probabilities: Values, recall: float, groups: Index | None = None, weights: Weights = None
) -> float | None:
    """The probability from which a class has this recall. None if its rows are too few.

    It takes the class's probability in each of its own calibration rows. A threshold at the (k +
    1)th smallest misses k of the n rows. Its true recall is below `recall` only if Binomial(n, 1 -
    recall) came out at k or less, so k is the largest for which that has a chance of at most 5% (a
    distribution-free tolerance bound, Wilks 1941).
    """
    weights = np.ones(len(probabilities)) if weights is None else weights
    units = independent_units(groups, weights)  # a group counts as one row
    ranked = weights[probabilities.argsort()]
    missed = (ranked.cumsum() - ranked) * units / (ranked.sum() or 1)
    allowed = int((binomial_p_values(units, missed, 1 - recall) <= RISK).sum())
    # The margin keeps rounding from dropping rows that tie with the threshold.
    return float(np.sort(probabilities)[allowed - 1]) * (1 - ROUNDING) if allowed else None


def rows_needed_for_recall(recall: float) -> int:
    return math.ceil(math.log(RISK) / math.log(recall))
