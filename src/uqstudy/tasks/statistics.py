"""Statistics that are more than a mean over rows, such as the ECE and the AUROC."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Weights = Values | None  # of the rows. A row of weight 2 counts as that row twice
Side = Literal["left", "right"]
CONFIDENCE_BINS = 10


def mean(values: NDArray[Any], weights: Weights = None) -> float:
    return float(np.average(values, weights=weights))


def rmse(errors: Values, weights: Weights = None) -> float:
    return math.sqrt(mean(np.square(errors), weights))


def reliability(
    confidence: Values, right: Values, weights: Weights = None
) -> tuple[Values, Values, Values]:
    """Mean confidence, accuracy and weight of each bin (0, 0.1], ..., (0.9, 1] that has rows."""
    bins = np.searchsorted(np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], confidence)
    bins, weights = np.unique(bins, return_inverse=True)[1], or_ones(weights, bins)
    sizes, claimed, hits = (
        np.bincount(bins, weights * values) for values in (1, confidence, right)
    )
    return claimed / sizes, hits / sizes, sizes.astype(np.float64)


def ece(confidence: Values, right: Values, weights: Weights = None) -> float:
    claimed, accuracy, sizes = reliability(confidence, right, weights)
    return mean(np.abs(claimed - accuracy), sizes)


def risks(doubt: Values, errors: Values, shares: Values, weights: Weights = None) -> Values:
    """The mean error of these shares of the rows, the surest first. Ties share their errors."""
    rows, wrong = _surest_first(doubt, errors, or_ones(weights, doubt))
    risk: Values = np.interp(shares * rows[-1], rows, wrong) / (shares * rows[-1])
    return risk


def aurc(doubt: Values, errors: Values, weights: Weights = None) -> float:
    """The mean of the risks of the surest row, the surest two, and so on."""
    from scipy.special import digamma

    weights = or_ones(weights, doubt)
    rows, wrong = _surest_first(doubt, errors, weights / min(1, weights.min()))
    rates = np.diff(wrong) / np.diff(rows).clip(min=1)
    # Among tied rows the risks form a harmonic series, whose sum is a difference of digammas.
    harmonic = (wrong[:-1] - rates * rows[:-1]) @ np.diff(digamma(rows + 1))
    return float((wrong[-1] + harmonic) / rows[-1])


def _surest_first(doubt: Values, errors: Values, weights: Values) -> tuple[Values, Values]:
    """The running sums of the rows and of their errors, from 0 and after each distinct doubt."""
    index = np.unique(doubt, return_inverse=True)[1] + 1
    rows, wrong = (
        np.bincount(index, values).cumsum(dtype=float) for values in (weights, weights * errors)
    )
    return rows, wrong


def weight_below(values: Values, weights: Weights, limits: Values, side: Side = "left") -> Values:
    """The rows, or their weight, under each limit. The side "right" includes the limit itself."""
    if weights is None:
        return np.searchsorted(np.sort(values), limits, side).astype(np.float64)
    order = values.argsort()
    return np.append(0, weights[order].cumsum())[np.searchsorted(values[order], limits, side)]


def auroc(
    familiar: Values, unfamiliar: Values, weights: tuple[Weights, Weights] = (None, None)
) -> float:
    """The chance that an unfamiliar row scores above a familiar one. A tie counts half.

    A study takes thousands of these, and scikit-learn's checks would double its evaluation.
    """
    limits = np.append(unfamiliar, np.inf)
    halves = weight_below(familiar, weights[0], limits) + weight_below(
        familiar, weights[0], limits, "right"
    )
    return mean(halves[:-1], weights[1]) / (2 * float(or_ones(weights[0], familiar).sum()))


def average_precision(
    positive: NDArray[np.bool_], scores: Values, weights: Weights = None
) -> float:
    """The area under the precision-recall curve: the mean precision at each positive's score."""
    negated = -scores[positive]
    of_positives = of_rows(weights, positive)
    true_positives = weight_below(negated, of_positives, negated, "right")
    return mean(true_positives / weight_below(-scores, weights, negated, "right"), of_positives)


def one_against_rest(
    positive: NDArray[np.bool_],
    decided: NDArray[np.bool_],
    probability: Values,
    weights: Weights = None,
) -> dict[str, float]:
    """The metrics of detecting one class. They are NaN unless rows of both kinds occur."""
    if positive.all() or not positive.any():
        return dict.fromkeys(("recall", "precision", "roc_auc", "pr_auc"), np.nan)
    hits = mean(positive & decided, weights)
    split = (of_rows(weights, ~positive), of_rows(weights, positive))
    return {
        "recall": hits / mean(positive, weights),
        "precision": hits and hits / mean(decided, weights),
        "roc_auc": auroc(probability[~positive], probability[positive], split),
        "pr_auc": average_precision(positive, probability, weights),
    }


def of_rows(values: NDArray[Any] | None, rows: NDArray[Any]) -> NDArray[Any] | None:
    """The weights or the groups of some of the rows, if there are any."""
    return None if values is None else values[rows]


def or_ones(weights: Weights, rows: NDArray[Any]) -> Values:
    return np.ones(len(rows)) if weights is None else weights
