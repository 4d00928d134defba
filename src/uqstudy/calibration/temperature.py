"""The temperature of class probabilities, or the stretch of a real target's distribution."""

import math

from torch import Tensor

from uqstudy.predictive.predictive import Predictive

PRIOR_SD = 0.5  # of the factor's log; without it, a few error-free rows would drive it to zero
LOG_RANGE = 4.0


def fit_temperature(predictive: Predictive, y: Tensor) -> float:
    """Returns the factor for `Predictive.tempered` that makes these targets likeliest."""
    from scipy.optimize import minimize_scalar

    def loss(log_factor: float) -> float:
        log_prob = predictive.tempered(math.exp(log_factor)).log_prob(y)
        return (log_factor / PRIOR_SD) ** 2 / 2 - float(log_prob.sum())

    best = minimize_scalar(loss, bounds=(-LOG_RANGE, LOG_RANGE), options={"xatol": 1e-3})
    return math.exp(best.x)
