"""Metrics that are more than a mean over rows."""

import numpy as np
from numpy.typing import NDArray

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


def risks(rejection_score: Values, errors: Values) -> Values:
    """The mean error of the surest row, the surest two, and so on. Tied rows share their errors."""
    _, groups, sizes = np.unique(rejection_score, return_inverse=True, return_counts=True)
    shared = np.repeat(np.bincount(groups, errors) / sizes, sizes)
    risk: Values = shared.cumsum() / np.arange(1, len(shared) + 1)
    return risk


def aurc(rejection_score: Values, errors: Values) -> float:
    return float(risks(rejection_score, errors).mean())


def auroc(familiar: Values, unfamiliar: Values) -> float:
    """The chance that an unfamiliar row scores above a familiar one. A tie counts half."""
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
