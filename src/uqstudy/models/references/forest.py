"""Extremely randomised trees (Geurts et al. 2006), whose leaves hold histograms of the target.

For classes, a histogram counts the classes. For a real target it counts bins, which makes this a
quantile regression forest (Meinshausen 2006) that stores no training target. For a count it
holds the counts that occurred, and those that the overall rate expects.
"""

import math
from itertools import product
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from uqstudy.data.rows import Rows
from uqstudy.distributions.outputs.binned import Binned
from uqstudy.distributions.outputs.output import Output
from uqstudy.distributions.target import Target
from uqstudy.models.predictor import Costs
from uqstudy.models.references.counts import count_params, fit_shape, flat_means, poisson_loss
from uqstudy.models.references.reference import (
    FLOPS_PER_COMPARISON,
    Array,
    Arrays,
    Forward,
    Problem,
    Reference,
    level_means,
    with_level_means,
)
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import Auto

ROWS_PER_PASS = 512


BINNED = Binned(bins=64)
LEAF_SIZES, LEAF_SIZES_FOR_COUNTS = (1, 4, 16), (5, 20, 80)
SHRINKAGES = (0.001, 0.03, 0.1, 0.3, 0.6)
MAX_ROWS_PER_TREE, MAX_LEAVES = 32_000, 4000  # these bound the time and the model's size
MAX_INPUTS = 64  # of which `input_share` is taken
BLUR_SDS = (0.3, 1.0, 2.0, 4.0)  # in bins
PRIOR_SHARES = (0.001, 0.01, 0.05)


class Forest(Reference):
    """The leaf size and the smoothing of the histograms are chosen on validation rows."""

    kind: str = "forest"
    flops_per_step = FLOPS_PER_COMPARISON
    trees: int = Field(100, ge=1, le=2000)
    input_share: Annotated[float, Auto(0.5, 0.15, 1.0)] = Field(
        0.5, gt=0, le=1, description="of the inputs, that each split chooses among"
    )

    def output(self, target: Target) -> Output:
        return BINNED if target.task == "regression" else super().output(target)

    def fit(self, problem: Problem) -> tuple[Arrays, Costs]:
        target, train, held = problem.target, problem.train, problem.validation
        means = level_means(train, problem.inputs)
        x, held_x = (with_level_means(rows.x, means, problem.inputs) for rows in (train, held))
        masses = _masses(train, target)
        smallest = math.ceil(min(len(x), MAX_ROWS_PER_TREE) / MAX_LEAVES)
        lowest, sizes = math.inf, LEAF_SIZES_FOR_COUNTS if target.counts else LEAF_SIZES
        for leaf_size in sorted({max(size, smallest) for size in sizes}, reverse=True):
            forest = self._grow(x, problem, leaf_size)
            trees = as_arrays(forest, x, masses, train.weights)
            histograms = mean_histograms(trees, held_x)
            loss, fitted = (
                _shrinkage(histograms, held, target)
                if target.counts
                else _smoothing(histograms, held, masses.sum(0) + 0.5, target)
            )
            if loss >= lowest:
                break
            lowest, best = loss, trees | fitted | {"level_means": means}
            visits = (tree.tree_.n_node_samples for tree in forest.estimators_)
            comparisons = round(sum(rows.sum() / rows[0] for rows in visits))  # of an average row
        return best, Costs(comparisons, len(best["features"]))

    def forward(self, arrays: Arrays, target: Target, inputs: InputSpec) -> Forward:
        def params(x: Array) -> Array:
            histograms = mean_histograms(arrays, with_level_means(x, arrays["level_means"], inputs))
            if target.counts:
                return count_params(
                    _log_multiples(histograms, arrays["shrinkage"]), arrays["shape"], target
                )
            logits = np.log(histograms @ arrays["smoothing"])
            if target.classes:
                return logits
            return np.hstack([logits, np.tile(edges, (len(x), 1))])

        edges = _edges(target) if target.knots else np.empty(0)
        return params

    def _grow(self, x: Array, problem: Problem, leaf_size: int) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        sampled, y, weights = len(x) > MAX_ROWS_PER_TREE, problem.train.y, problem.train.weight
        if problem.target.counts:
            flat = flat_means(problem.train, problem.target)
            y, weights = y / flat, flat * problem.train.weights / flat.mean()
        return (ExtraTreesClassifier if problem.target.classes else ExtraTreesRegressor)(
            self.trees,
            min_samples_leaf=leaf_size,
            max_features=min(
                x.shape[1], max(2, round(self.input_share * min(x.shape[1], MAX_INPUTS)))
            ),
            bootstrap=sampled,
            max_samples=MAX_ROWS_PER_TREE if sampled else None,
            n_jobs=torch.get_num_threads(),
            random_state=problem.seed,
        ).fit(x, y, weights)


def _edges(target: Target) -> Array:
    return np.array(target.knots)[BINNED.choose_edges(len(target.knots), BINNED.width(target) - 1)]


def _bins_of(y: Array, target: Target) -> Array:
    return y if target.classes else np.searchsorted(_edges(target), y, "right")


def _masses(rows: Rows, target: Target) -> Any:
    """What each row adds to a histogram, sparsely: its bin, or its count and its flat mean."""
    from scipy.sparse import csr_array

    if target.counts:
        return csr_array(
            np.column_stack([rows.y, flat_means(rows, target)]) * rows.weights[:, None]
        )
    shape = len(rows), target.classes or BINNED.width(target)
    return csr_array((rows.weights, (np.arange(len(rows)), _bins_of(rows.y, target))), shape)


def _log_multiples(histograms: Array, shrinkage: Array | float) -> Array:
    """A leaf's counts over those that the overall rate expects, moved part of the way to 1."""
    return np.log(shrinkage + (1 - shrinkage) * histograms[:, 0] / histograms[:, 1])


def _shrinkage(histograms: Array, held: Rows, target: Target) -> tuple[float, Arrays]:
    """Returns a count's lowest validation loss, and the arrays that give it."""
    loss, best = min(
        (poisson_loss(_log_multiples(histograms, own), held, target), own) for own in SHRINKAGES
    )
    shape = fit_shape(_log_multiples(histograms, best), held, target)
    return loss, {"shrinkage": np.array([best]), "shape": shape}


def _smoothing(
    histograms: Array, held: Rows, counts: Array, target: Target
) -> tuple[float, Arrays]:
    """Returns the lowest validation loss, and the matrix (bins, bins) that smooths to give it.

    The matrix blurs a real target's bins into their neighbours, and mixes in a share of the
    training rows' overall histogram, so that no outcome has a probability of 0.
    """
    places, bins, found = np.arange(len(counts)), _bins_of(held.y, target), []
    for sd, share in product([1e-3] if target.classes else BLUR_SDS, PRIOR_SHARES):
        blur = np.exp(-(((places - places[:, None]) / sd) ** 2) / 2)
        blur *= np.minimum(counts / counts[:, None], 1)  # so that it does not fill the thin tails
        matrix = (1 - share) * blur / blur.sum(1, keepdims=True) + share * counts / counts.sum()
        logits = np.log(histograms @ matrix)
        # Class logits get a temperature later, so they are compared at about their best one.
        for sharpness in (1.0, 1.5, 2.0) if target.classes else (1.0,):
            log_probs = torch.from_numpy(sharpness * logits).log_softmax(1)
            own = log_probs.numpy()[np.arange(len(bins)), bins]
            found.append((-float(np.average(own, weights=held.weight)), {"smoothing": matrix}))
    return min(found, key=lambda pair: pair[0])


def as_arrays(forest: Any, x: Array, masses: Any, weights: Array) -> Arrays:
    """Lays all trees' nodes end to end, with the leaves' histograms as one sparse matrix."""
    from scipy.sparse import csr_array, vstack

    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    histograms = []
    for tree, rows in zip(trees, forest.estimators_samples_, strict=True):
        leaves = tree.apply(x[rows])
        shares = 1 / np.bincount(leaves, weights[rows])[leaves]
        histograms.append(csr_array((shares, (leaves, rows)), (tree.node_count, len(x))) @ masses)
    matrix = vstack(histograms, "csr")
    children = [np.stack([tree.children_left, tree.children_right], 1) for tree in trees]
    exact = np.concatenate([tree.threshold for tree in trees])
    rounded = exact.astype(np.float32)  # downwards, so that every float32 goes the same way
    return {
        "roots": roots,
        "features": np.concatenate([tree.feature for tree in trees]).astype(np.int32),
        "thresholds": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "children": np.vstack(list(map(np.add, children, roots))).astype(np.int32),
        "shares": matrix.data.astype(np.float32),
        "bins": matrix.indices.astype(np.int16),
        "leaf_starts": matrix.indptr.astype(np.int32),
        "width": np.array([masses.shape[1]]),
    }


def mean_histograms(trees: Arrays, x: Array) -> Array:
    """Returns the mean of the histograms of each row's leaves: (rows, bins)."""
    width, starts, parts = int(trees["width"][0]), trees["leaf_starts"], []
    for first in range(0, len(x), ROWS_PER_PASS):
        rows = x[first : first + ROWS_PER_PASS]
        leaves = _leaves(trees, rows)
        sizes = starts[leaves + 1] - starts[leaves]
        entries = np.arange(sizes.sum()) + (starts[leaves] - sizes.cumsum() + sizes).repeat(sizes)
        row = (np.arange(len(leaves)) % len(rows)).repeat(sizes)
        sums = np.bincount(
            row * width + trees["bins"][entries], trees["shares"][entries], len(rows) * width
        )
        parts.append(sums.reshape(len(rows), width))
    return np.concatenate(parts) / len(trees["roots"])


def _leaves(trees: Arrays, x: Array) -> Array:
    """Sends all rows down all trees, a level at a time. Returns the leaves (trees × rows,)."""
    features = trees["features"]
    thresholds = trees["thresholds"]
    children = trees["children"].ravel()
    leaves = trees["roots"].repeat(len(x))
    active, nodes, cells = np.arange(len(leaves)), leaves, x.ravel()
    row_starts = active % len(x) * x.shape[1]
    while len(active):
        feature = features[nodes]
        if (arrived := feature < 0).any():
            leaves[active[arrived]] = nodes[arrived]
            active, nodes, feature, row_starts = (
                values[~arrived] for values in (active, nodes, feature, row_starts)
            )
        nodes = children[2 * nodes + (cells[row_starts + feature] > thresholds[nodes])]
    return leaves
