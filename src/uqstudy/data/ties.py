"""Finds real targets that take few values, such as ratings and counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ROWS_PER_VALUE = 4
FINEST_STEP = 0.02  # in standard deviations


def step_between(y: NDArray[Any]) -> float:
    """Returns the median gap between the values of such a target, and 0 for any other."""
    values = np.unique(y)
    if not 2 <= len(values) <= len(y) / ROWS_PER_VALUE:
        return 0.0
    step = float(np.quantile(np.diff(values), 0.5, method="lower"))
    return step if step >= FINEST_STEP * y.std() else 0.0
