"""A scikit-learn forest as plain arrays, which are stored without pickle and can predict."""

from typing import Any

import numpy as np

from uqstudy.models.references.reference import Array, Arrays

ROWS_PER_PASS = 512


def as_arrays(forest: Any, x: Array, bins: Array, width: int) -> Arrays:
    """Lays all trees' nodes end to end, with the leaves' histograms as one sparse matrix."""
    from scipy.sparse import csr_array, vstack

    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    histograms = []
    for tree, rows in zip(trees, forest.estimators_samples_, strict=True):
        leaves = tree.apply(x[rows])
        shares = (1 / np.bincount(leaves)[leaves]).astype(np.float32)
        histograms.append(csr_array((shares, (leaves, bins[rows])), (tree.node_count, width)))
    matrix = vstack(histograms, "csr")
    children = [np.stack([tree.children_left, tree.children_right], 1) for tree in trees]
    exact = np.concatenate([tree.threshold for tree in trees])
    rounded = exact.astype(np.float32)  # downwards, so that every float32 goes the same way
    return {
        "roots": roots,
        "features": np.concatenate([tree.feature for tree in trees]).astype(np.int32),
        "thresholds": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "children": np.vstack(list(map(np.add, children, roots))).astype(np.int32),
        "shares": matrix.data,
        "bins": matrix.indices.astype(np.int16),
        "leaf_starts": matrix.indptr.astype(np.int32),
        "width": np.array([width]),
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
    features, thresholds, children = (
        trees["features"],
        trees["thresholds"],
        trees["children"].ravel(),
    )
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
