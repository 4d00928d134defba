"""The Mahalanobis distance of a row to the nearest cluster of the training rows.

Whitening makes a row far away if it breaks a correlation, although each of its values is ordinary.
The centroids follow clusters and curves that one Gaussian would miss.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.distance_features import of_one_length
from uqstudy.data.arrays import namespace, side_by_side

RIDGE = 0.01  # added to each variance, so that a direction without any does not dominate
MAX_CENTROIDS = 256  # bounds the time of scoring a row
ROWS_PER_CENTROID = 12  # on average, so that a centroid is more than a copy of a row
MIN_ROWS_PER_CENTROID = 5  # a smaller cluster would make outliers look ordinary
ROWS_PER_TEXT_CENTROID = 8  # with no limit on their number, as texts have many small topics


class Centroids(NamedTuple):
    """The centres of the training rows' clusters, with the whitening in which they lie."""

    mean: NDArray[Any]  # (features,)
    directions: NDArray[Any]  # the principal components (features, directions)
    sds: NDArray[Any]  # along each of them, and last in all other directions
    points: NDArray[Any]  # whitened (centroids, directions)

    @classmethod
    def fit(cls, features: NDArray[Any], direction_count: int) -> "Centroids":
        """Whitens `direction_count` directions. With none, rows are compared by their angle."""
        from sklearn.cluster import KMeans
        from sklearn.decomposition import PCA

        width = features.shape[1]
        mean = features.mean(0) * bool(direction_count)
        projection = cls(mean, np.empty((width, 0)), np.ones(1), np.empty(0))
        distinct_rows = features[np.sort(np.unique(features, axis=0, return_index=True)[1])]
        table_clusters = min(len(distinct_rows) // ROWS_PER_CENTROID, MAX_CENTROIDS)
        clusters = max(
            1, table_clusters if direction_count else len(distinct_rows) // ROWS_PER_TEXT_CENTROID
        )
        with warnings.catch_warnings(action="ignore"):  # of constant features
            if direction_count:
                pca = PCA(direction_count, random_state=0).fit(features)
                rest = features.var(0, ddof=1).sum() - pca.explained_variance_.sum()
                variances = np.append(
                    pca.explained_variance_, rest / max(1, width - direction_count)
                )
                sds = np.sqrt(variances.clip(min=0) + RIDGE)
                projection = projection._replace(
                    directions=np.ascontiguousarray(pca.components_.T), sds=sds
                )
            kmeans = KMeans(clusters, init="random", n_init=1, max_iter=15, random_state=0)
            kmeans.fit(projection._whitened(distinct_rows)[0])
        sizes = np.bincount(kmeans.labels_, minlength=clusters)
        points = kmeans.cluster_centers_[sizes >= min(MIN_ROWS_PER_CENTROID, sizes.max())]
        return projection._replace(points=points if direction_count else of_one_length(points))

    def _whitened(self, features: Any) -> tuple[Any, Any]:
        """Returns the coordinates along the directions, and the squared distance from those."""
        xp = namespace(features)
        centred = features - xp.asarray(self.mean)
        if not self.directions.size:
            return centred, 0
        projected = centred @ xp.asarray(self.directions)
        sds = xp.asarray(self.sds)
        whitened = projected / sds[:-1]
        if self.directions.shape[0] == self.directions.shape[1]:
            return whitened, 0
        return whitened, (xp.square(centred).sum(1) - xp.square(projected).sum(1)) / sds[-1] ** 2

    def distance(self, features: Any) -> Any:
        xp = namespace(features)
        z, outside = self._whitened(features)
        # One product gives z·c - |c|²/2, so that no second pass goes over every pair.
        points = np.vstack([self.points.T, -np.einsum("cd,cd->c", self.points, self.points) / 2])
        closeness = side_by_side([z, xp.ones_like(z[:, :1])]) @ xp.asarray(points)
        nearest = xp.square(z).sum(1) - 2 * xp.amax(closeness, 1)
        return xp.sqrt((nearest + outside).clip(min=0))
