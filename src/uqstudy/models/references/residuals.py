"""Gives a model that predicts only a mean a full distribution, from its validation errors.

The errors, each divided by its row's predicted scale, are fitted by a small Gaussian mixture. A
row's distribution is that mixture, stretched by the row's scale and centred on its mean.
"""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqstudy.outputs.mixture import initial_offsets
from uqstudy.outputs.output import MIN_SCALE

COMPONENTS = 3
ROWS_PER_COMPONENT = 30
MAX_ROWS = 10_000


def fit_residuals(errors: NDArray[Any]) -> NDArray[np.float64]:
    """Returns the weights, means and sds (3, COMPONENTS) of a mixture whose mean is 0."""
    from sklearn.mixture import GaussianMixture

    errors = errors[:: 1 + len(errors) // MAX_ROWS, None].astype(np.float64)
    floor = max((0.2 * np.abs(errors).mean()) ** 2, MIN_SCALE**2)  # no spike on tied errors
    counts = range(1, 1 + min(COMPONENTS, max(1, len(errors) // ROWS_PER_COMPONENT)))
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct errors than components
        fits = [GaussianMixture(n, reg_covar=floor, random_state=0).fit(errors) for n in counts]
    best = min(fits, key=lambda fit: fit.bic(errors))
    weights, means, sds = best.weights_, best.means_.ravel(), np.sqrt(best.covariances_.ravel())
    slots = np.arange(COMPONENTS) % len(weights)  # a component may be split over several
    return np.stack(
        [(weights / np.bincount(slots))[slots], (means - weights @ means)[slots], sds[slots]]
    )


def mixture_params(
    residuals: NDArray[np.float64], mean: NDArray[Any], scale: NDArray[Any] | float = 1.0
) -> NDArray[np.float64]:
    """Returns each row's distribution as the `Mixture` output reads it: (rows, 3 × COMPONENTS)."""
    weights, means, sds = residuals
    scale = np.broadcast_to(scale, mean.shape)[:, None]
    offsets = initial_offsets(COMPONENTS, torch.empty(0, dtype=torch.float64)).numpy().T
    softplus = np.maximum(scale * sds - MIN_SCALE, 1e-9)
    raw_scales = softplus + np.log(-np.expm1(-softplus))
    logits = np.broadcast_to(np.log(weights), raw_scales.shape)
    return np.hstack([logits, mean[:, None] + scale * means - offsets, raw_scales])
