"""Finds a threshold on the rejection score below which the error rate is certified."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

RISK = 0.05  # that the certificate is wrong
CANDIDATES = 100


@dataclass(frozen=True)
class Outcomes:
    rejection_score: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def under(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many rows each threshold accepts, and how many of those are wrong."""
        accepted = np.searchsorted(np.sort(self.rejection_score), thresholds, side="right")
        return accepted, np.searchsorted(
            np.sort(self.rejection_score[self.wrong]), thresholds, side="right"
        )


def certified_threshold(validation: Outcomes, calibration: Outcomes, rate: float) -> float | None:
    """The loosest threshold whose error rate is under `rate` with 95% confidence, if any.

    Validation rows fix the candidates and the one to start from. Calibration rows then test
    them from strict to loose and stop at the first failure, so the search costs no confidence
    (fixed-sequence testing; Angelopoulos et al. 2021, "Learn then Test").
    """
    candidates = _candidates(validation)
    accepted, wrong = validation.under(candidates)
    ratio = len(calibration.rejection_score) / len(validation.rejection_score)
    expected = binomial_p_values(accepted * ratio, (wrong + 0.5) * ratio, rate)
    candidates = candidates[len(expected) - 1 - expected[::-1].argmin() :]
    passed = int(np.cumprod(binomial_p_values(*calibration.under(candidates), rate) <= RISK).sum())
    return float(candidates[passed - 1]) if passed else None


def rows_needed(outcomes: Outcomes, rate: float) -> int | None:
    """Estimates the calibration rows needed to certify `rate`, at the error rates seen.

    Returns None if even the surest rows are wrong too often.
    """
    accepted, wrong = outcomes.under(_candidates(outcomes))
    needs = [
        _accepted_rows_needed(errors / rows, rate) * len(outcomes.rejection_score) / rows
        for rows, errors in zip(accepted, wrong, strict=True)
        if errors < rate * rows
    ]
    return math.ceil(min(needs)) if needs else None


def _accepted_rows_needed(seen: float, rate: float) -> int:
    rows = math.ceil(math.log(RISK) / math.log1p(-rate))  # the fewest, with no error at all
    while binomial_p_values(rows, seen * rows, rate) > RISK and rows < 1e12:
        rows = math.ceil(rows * 1.1)
    return rows


def _candidates(outcomes: Outcomes) -> NDArray[np.float64]:
    """Returns thresholds midway between scores, so that rounding moves no row across one."""
    values = np.unique(outcomes.rejection_score)
    between = np.append((values[:-1] + values[1:]) / 2, np.finfo(np.float64).max)
    levels = np.quantile(
        outcomes.rejection_score, np.linspace(0, 1, CANDIDATES + 1)[1:], method="lower"
    )
    return np.unique(between[np.searchsorted(values, levels)])


def binomial_p_values(rows: Any, errors: Any, rate: float) -> Any:
    """The binomial chance of so few errors if their true rate were `rate`."""
    from scipy.special import betainc

    right = np.maximum(rows - errors, 0)
    return np.where(right > 0, betainc(np.maximum(right, 1e-9), errors + 1, 1 - rate), 1.0)
