"""Extremely randomised trees (Geurts et al. 2006), whose leaves hold histograms of the target.

For classes, a histogram counts the classes. For a real target it counts bins, which makes this a
quantile regression forest (Meinshausen 2006) that stores no training target.
"""

import math
from itertools import product
from typing import Any

import numpy as np
import torch
from pydantic import Field

from uqstudy.models.predictor import Costs
from uqstudy.models.references.features import level_means, with_level_means
from uqstudy.models.references.reference import Array, Arrays, Forward, Problem, Reference
from uqstudy.models.references.tree_arrays import as_arrays, mean_histograms
from uqstudy.networks.inputs import InputSpec
from uqstudy.outputs.binned import Binned
from uqstudy.outputs.categorical import Categorical
from uqstudy.outputs.output import Output
from uqstudy.outputs.target import Target

BINNED = Binned(bins=64)
LEAF_SIZES = (1, 4, 16)
MAX_ROWS_PER_TREE, MAX_LEAVES = 32_000, 4000  # these bound the time and the model's size
BLUR_SDS = (0.3, 1.0, 2.0, 4.0)  # in bins
PRIOR_SHARES = (0.001, 0.01, 0.05)


class Forest(Reference):
    """The leaf size and the smoothing of the histograms are chosen on validation rows."""

    kind: str = "forest"
    trees: int = Field(100, ge=1, le=2000)

    def output(self, target: Target) -> Output:
        return Categorical() if target.classes else BINNED

    def fit(self, problem: Problem) -> tuple[Arrays, Costs]:
        target, means = problem.target, level_means(problem.train, problem.inputs)
        x, held_x = (
            with_level_means(rows.x, means, problem.inputs)
            for rows in (problem.train, problem.validation)
        )
        bins, held_bins = (_bins_of(rows.y, target) for rows in (problem.train, problem.validation))
        counts = np.bincount(bins, minlength=self.output(target).width(target)) + 0.5
        smallest = math.ceil(min(len(x), MAX_ROWS_PER_TREE) / MAX_LEAVES)
        lowest = math.inf
        for leaf_size in sorted({max(size, smallest) for size in LEAF_SIZES}, reverse=True):
            forest = self._grow(x, problem, leaf_size)
            trees = as_arrays(forest, x, bins, len(counts))
            loss, smoothing = _smoothing(mean_histograms(trees, held_x), held_bins, counts, target)
            if loss >= lowest:
                break
            lowest, best = loss, trees | {"smoothing": smoothing, "level_means": means}
            sample = held_x[:256]
            comparisons = forest.decision_path(sample)[0].nnz // len(sample)
        return best, Costs(comparisons, len(best["features"]))

    def forward(self, arrays: Arrays, target: Target, inputs: InputSpec) -> Forward:
        def params(x: Array) -> Array:
            histograms = mean_histograms(arrays, with_level_means(x, arrays["level_means"], inputs))
            logits = np.log(histograms @ arrays["smoothing"])
            if target.classes:
                return logits
            return np.hstack([logits, np.tile(edges, (len(x), 1))])

        edges = np.empty(0) if target.classes else _edges(target)
        return params

    def _grow(self, x: Array, problem: Problem, leaf_size: int) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        sampled = len(x) > MAX_ROWS_PER_TREE
        return (ExtraTreesClassifier if problem.target.classes else ExtraTreesRegressor)(
            self.trees,
            min_samples_leaf=leaf_size,
            max_features=min(x.shape[1], max(2, round(x.shape[1] / 2)), 32),
            bootstrap=sampled,
            max_samples=MAX_ROWS_PER_TREE if sampled else None,
            n_jobs=torch.get_num_threads(),
            random_state=problem.seed,
        ).fit(x, problem.train.y)


def _edges(target: Target) -> Array:
    return np.array(target.knots)[BINNED.choose_edges(len(target.knots), BINNED.width(target) - 1)]


def _bins_of(y: Array, target: Target) -> Array:
    return y if target.classes else np.searchsorted(_edges(target), y, "right")


def _smoothing(
    histograms: Array, bins: Array, counts: Array, target: Target
) -> tuple[float, Array]:
    """Returns the lowest validation loss, and the matrix (bins, bins) that smooths to give it.

    The matrix blurs a real target's bins into their neighbours, and mixes in a share of the
    training rows' overall histogram, so that no outcome has a probability of 0.
    """
    places, found = np.arange(len(counts)), []
    for sd, share in product([1e-3] if target.classes else BLUR_SDS, PRIOR_SHARES):
        blur = np.exp(-(((places - places[:, None]) / sd) ** 2) / 2)
        blur *= np.minimum(counts / counts[:, None], 1)  # so that it does not fill the thin tails
        matrix = (1 - share) * blur / blur.sum(1, keepdims=True) + share * counts / counts.sum()
        logits = np.log(histograms @ matrix)
        # Class logits get a temperature later, so they are compared at about their best one.
        for sharpness in (1.0, 1.5, 2.0) if target.classes else (1.0,):
            log_probs = torch.from_numpy(sharpness * logits).log_softmax(1)
            found.append((-float(log_probs[np.arange(len(bins)), bins].mean()), matrix))
    return min(found, key=lambda pair: pair[0])
