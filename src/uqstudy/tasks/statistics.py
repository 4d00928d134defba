"""Statistics that are more than a mean over rows, and 95% intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uqstudy.options import Options

Values = NDArray[np.float64]
CONFIDENCE_BINS = 10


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


def margin(values: Sequence[float] | Values) -> float | None:
    """The half-width of Student's 95% interval of the mean. One value has none."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values)))


def share_estimate(count: float, rows: int) -> Estimate:
    """A share with its exact interval (Clopper and Pearson 1934)."""
    from scipy.stats import binomtest

    low, high = binomtest(round(count), rows).proportion_ci()
    return Estimate(value=float(count / rows), low=float(low), high=float(high))
