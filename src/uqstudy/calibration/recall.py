"""A threshold on one class's probability, whose recall holds with 95% confidence."""

import math

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.rejection import RISK, binomial_p_values


def recall_threshold(probabilities: NDArray[np.float64], recall: float) -> float | None:
    """Takes the class's probability in each of its own calibration rows. None if they are too few.

    A threshold at the (k + 1)th smallest misses k of the n rows. Its true recall is below `recall`
    only if Binomial(n, 1 - recall) came out at k or less, so k is the largest for which that has a
    chance of at most 5% (a distribution-free tolerance bound, Wilks 1941).
    """
    rows = len(probabilities)
    allowed = int((binomial_p_values(rows, np.arange(rows), 1 - recall) <= RISK).sum())
    # The margin keeps rounding from dropping rows that tie with the threshold.
    return float(np.sort(probabilities)[allowed - 1]) * (1 - 1e-5) if allowed else None


def rows_needed(recall: float) -> int:
    return math.ceil(math.log(RISK) / math.log(recall))
