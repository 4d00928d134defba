"""Category codes in the forms that linear models and trees can use."""

from typing import Any

import numpy as np

from uqstudy.models.references.reference import Array, Examples
from uqstudy.networks.inputs import InputSpec

PRIOR_ROWS = 10  # with which a level's mean target is shrunk towards the overall one


def one_hot(x: Array, inputs: InputSpec) -> Any:
    """Returns a sparse matrix of the numeric inputs, followed by an indicator of every level."""
    from scipy.sparse import csr_array

    numeric, starts = inputs.numeric, _starts(inputs)
    columns = np.tile(np.arange(x.shape[1], dtype=np.int32), (len(x), 1))
    columns[:, numeric:] = numeric + starts + x[:, numeric:].astype(np.int32)
    values = x.astype(np.float64)
    values[:, numeric:] = 1
    row_starts = np.arange(len(x) + 1, dtype=np.int32) * x.shape[1]
    shape = len(x), numeric + sum(inputs.categories)
    return csr_array((values.ravel(), columns.ravel(), row_starts), shape)


def level_means(train: Examples, inputs: InputSpec) -> Array:
    """Returns the mean target of every level of every category, for `with_level_means`.

    For classes, a level's class shares are projected on the direction in which the levels differ
    most (Coppersmith et al. 1999).
    """
    real, found = train.y.dtype.kind == "f", [np.empty(0)]
    width = 1 if real else train.y.max() + 1
    for codes, size in zip(
        train.x[:, inputs.numeric :].T.astype(np.intp), inputs.categories, strict=True
    ):
        sums, counts = np.zeros((size, width)), np.bincount(codes, minlength=size)[:, None]
        columns, values = (0 * codes, train.y) if real else (train.y, 1)
        np.add.at(sums, (codes, columns), values)
        centred = (sums - counts * sums.sum(0) / len(codes)) / (counts + PRIOR_ROWS)
        found.append(centred @ np.linalg.eigh(centred.T @ (counts * centred)).eigenvectors[:, -1])
    return np.concatenate(found, dtype=np.float32)


def with_level_means(x: Array, means: Array, inputs: InputSpec) -> Array:
    """Replaces each code by its level's mean target, so that one split separates many levels."""
    codes = x[:, inputs.numeric :].astype(np.intp)
    return np.hstack([x[:, : inputs.numeric], means[_starts(inputs) + codes]], dtype=np.float32)


def _starts(inputs: InputSpec) -> Array:
    return np.cumsum([0, *inputs.categories])[:-1]
