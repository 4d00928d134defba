"""Statistics that are more than a mean over rows, and 95% intervals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.options import Options

Values = NDArray[np.float64]
CONFIDENCE_BINS = 10
FAR_TAIL = 0.9999  # about where a test decides, once it is corrected for a study's comparisons


def reliability(confidence: Values, right: Values) -> tuple[Values, Values, Values]:
    """Mean confidence, accuracy and row count of each bin (0, 0.1], ..., (0.9, 1] that has rows."""
    bins = np.searchsorted(np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], confidence)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return (
        np.bincount(bins, confidence) / counts,
        np.bincount(bins, right) / counts,
        counts.astype(float),
    )


def ece(confidence: Values, right: Values) -> float:
    claimed, accuracy, counts = reliability(confidence, right)
    return float(np.average(np.abs(claimed - accuracy), weights=counts))


def risks(doubt: Values, errors: Values) -> Values:
    """The mean error of the surest row, the surest two, and so on. Tied rows share their errors."""
    _, groups, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(groups, errors) / sizes, sizes)
    risk: Values = shared.cumsum() / np.arange(1, len(shared) + 1)
    return risk


def aurc(doubt: Values, errors: Values) -> float:
    return float(risks(doubt, errors).mean())


def auroc(familiar: Values, unfamiliar: Values) -> float:
    """The chance that an unfamiliar row scores above a familiar one. A tie counts half.

    A study takes thousands of these, and scikit-learn's checks would double its evaluation.
    """
    ranked = np.sort(familiar)
    below, not_above = (np.searchsorted(ranked, unfamiliar, side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(ranked)))


def average_precision(positive: NDArray[np.bool_], scores: Values) -> float:
    """The area under the precision-recall curve: the mean precision at each positive's score."""
    ranked, own = np.sort(scores), np.sort(scores[positive])
    found, flagged = (len(rows) - np.searchsorted(rows, own) for rows in (own, ranked))
    return float((found / flagged).mean())


def one_against_rest(
    positive: NDArray[np.bool_], decided: NDArray[np.bool_], probability: Values
) -> dict[str, float]:
    """The metrics of detecting one class. They are NaN unless rows of both kinds occur."""
    if positive.all() or not positive.any():
        return dict.fromkeys(("recall", "precision", "roc_auc", "pr_auc"), np.nan)
    hits = int((positive & decided).sum())
    return {
        "recall": hits / int(positive.sum()),
        "precision": hits / max(1, int(decided.sum())),
        "roc_auc": auroc(probability[~positive], probability[positive]),
        "pr_auc": average_precision(positive, probability),
    }


def rmse(errors: Values) -> float:
    return float(np.sqrt(np.square(errors).mean()))


class Estimate(Options):
    """A value with its 95% interval over the sample of rows."""

    value: float
    low: float | None
    high: float | None


class StandardError(NamedTuple):
    size: float
    degrees_of_freedom: int


def standard_error(
    values: Sequence[float] | Values, groups: NDArray[Any] | None = None
) -> StandardError | None:
    """Of the mean, with any groups as its units. None for fewer than two."""
    index = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if (units := int(index.max(initial=0)) + 1) < 2:
        return None
    sums = np.bincount(index, np.asarray(values) - np.mean(values))
    return StandardError(float(np.sqrt(sums @ sums * units / (units - 1)) / len(values)), units - 1)


def margin(values: Sequence[float] | Values, groups: NDArray[Any] | None = None) -> float | None:
    """The half-width of Student's 95% interval of the mean, with any groups as its units."""
    return combined_margin(standard_error(values, groups))


def combined_margin(*errors: StandardError | None) -> float | None:
    """The same for a mean that has several independent sources of error."""
    from scipy.special import stdtrit

    total = _combined(errors, 0.975)
    return float(stdtrit(total[1], 0.975) * total[0]) if total else None


def p_value(mean: float, *errors: StandardError | None) -> float:
    """Of the two-sided t-test that the true mean is 0."""
    from scipy.special import stdtr

    if (total := _combined(errors, FAR_TAIL)) is None or not mean:
        return 1.0
    return float(2 * stdtr(total[1], -abs(mean) / total[0])) if total[0] else 0.0


def _combined(errors: Sequence[StandardError | None], level: float) -> tuple[float, float] | None:
    """Adds the variances, and pools the degrees of freedom as Welch's test does.

    A few reruns often understate their spread, so each source counts by its margin at `level`.
    """
    from scipy.special import stdtrit

    if not (known := [own for own in errors if own]):
        return None
    sizes, freedoms = np.array(known).T
    if not sizes.any():
        return 0.0, 1.0
    shares = np.square(stdtrit(freedoms, level) * sizes / sizes.max())
    return math.hypot(*sizes), float(shares.sum() ** 2 / (shares**2 / freedoms).sum())


def clear_by_holm(p_values: Sequence[float]) -> list[bool]:
    """Which tests reject, so that the chance of any false rejection is at most 5% (Holm 1979)."""
    order = np.argsort(p_values, kind="stable")
    passed = np.array(p_values)[order] <= 0.05 / np.arange(len(order), 0, -1)
    return np.logical_and.accumulate(passed)[order.argsort()].tolist()


def effective_rows(values: NDArray[Any], groups: NDArray[Any] | None) -> float:
    """How many independent rows would tell the values' mean as well as these grouped ones do."""
    if groups is None:
        return len(values)
    index = np.unique(groups, return_inverse=True)[1]
    sums, units = np.bincount(index, values - values.mean()), independent_units(groups)
    if len(sums) < 2 or not sums.any():
        return units
    variance_of_mean = sums @ sums * len(sums) / (len(sums) - 1) / len(values) ** 2
    return float(np.clip(values.var() / variance_of_mean, units, len(values)))


def independent_units(groups: NDArray[Any]) -> float:
    """The number of groups, or fewer where their sizes differ (Kish's effective sample size)."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if len(sizes) else 0.0


def share_estimate(count: float, rows: int) -> Estimate:
    """A share with its exact interval (Clopper and Pearson 1934)."""
    from scipy.stats import binomtest

    low, high = binomtest(round(count), rows).proportion_ci()
    return Estimate(value=float(count / rows), low=float(low), high=float(high))
