"""Finds the rows that are exact or near copies of each other."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.splitting import Index

ROWS_PER_BLOCK = 4000  # all pairs within a block are compared, so this bounds the time
NEIGHBOURS = 16  # a row with more copies than this is a common case
NEAR = 0.1  # a copy is this much nearer than the last of the neighbours
LEAST_COPIES, MOSTLY_COPIES = 0.05, 0.8  # shares of the rows


def copies_among(x: NDArray[Any], y: NDArray[Any], categories: int) -> Index | None:
    """Returns a group for each encoded row, which its exact and near copies share.

    Rows also match by chance. So this returns None unless far more have a copy than do when the
    columns are shuffled, and unless copies share their targets more often than neighbours do.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    generator = np.random.default_rng(0)
    first_code = x.shape[1] - categories
    points = x.astype(np.float64)
    # Levels have no order, so their codes are scattered.
    points[:, first_code:] = np.sin(points[:, first_code:] * 12.9898)
    points -= points.mean(0)
    direction = generator.normal(size=points.shape[1])

    def search(coordinates: NDArray[Any]) -> Iterator[_Matches]:
        """Copies lie side by side along any direction, so blocks along one are searched apart."""
        order = (coordinates @ direction).argsort(kind="stable")
        blocks = np.array_split(order, 1 + len(coordinates) // ROWS_PER_BLOCK)
        middle = len(blocks) // 2
        return (_matches(coordinates, y, rows) for rows in blocks[middle:] + blocks[:middle])

    later_blocks = search(points)
    first = next(later_blocks)
    shuffled = next(search(generator.permuted(points, axis=0)))
    share_targets = first.share > MOSTLY_COPIES or first.share - first.by_neighbour > LEAST_COPIES
    if not share_targets or first.share < LEAST_COPIES + 3 * shuffled.share:
        return None
    ends = np.hstack([matches.pairs for matches in (first, *later_blocks)])
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(x), len(x)))
    return connected_components(links, directed=False)[1].astype(np.intp)


class _Matches(NamedTuple):
    """The copies within one block of rows."""

    pairs: Index  # (2, pairs) of copies
    share: float  # of rows whose nearest row is a copy, with their target
    by_neighbour: float  # the same if the first row beyond the near ones took its place


def _matches(points: NDArray[Any], y: NDArray[Any], rows: Index) -> _Matches:
    """Finds the copies among these rows.

    A row that many others equal is a common case, and no copy.
    """
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) - 1), algorithm="brute")
    distances, neighbours = search.fit(points[rows]).kneighbors()
    near = distances < NEAR * distances[:, -1:] - 1e-6
    tolerance = NEAR * y.std() if y.dtype.kind == "f" else 0
    alike = np.abs(y[rows[neighbours]] - y[rows, None]) <= tolerance
    beyond = alike[np.arange(len(rows)), near.sum(1)]
    queries, ranks = np.nonzero(near)
    shares = (float((near[:, 0] & same).mean()) for same in (alike[:, 0], beyond))
    return _Matches(rows[np.stack([queries, neighbours[queries, ranks]])], *shares)
