"""How unlike the training rows a row is, from its inputs alone and so for any model.

The score is the distance to the nearest centroid of the training rows, with checks of single cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.centroids import Centroids
from uqstudy.calibration.distance_features import Features, distance_features
from uqstudy.data.arrays import namespace
from uqstudy.data.rows import Rows
from uqstudy.data.status import Status
from uqstudy.networks.tensor_schema import ExportSchema, TensorSchema
from uqstudy.runtime.threads import one_blas_thread
from uqstudy.runtime.workers import IN_PROCESS, Workers

FLAGGED_SHARE = 0.04  # of ordinary rows, by their inputs. The members' disagreement adds a few
CELL_SHARE = 0.02  # the part of that which the checks of single cells may use up
MAX_ROWS, MAX_VALUES = 8000, 2e7  # of the sample that it is fitted on
MAX_DIRECTIONS = 400  # bounds the time of whitening; the other directions share one variance
FOLDS = 5  # of the cross-validation that sets the limit
NEVER_FLAGGING = [Status.USUAL, Status.AMBIGUOUS, Status.CUT_SHORT, Status.NEW_GROUP]
JUST_OVER_ONE = float(np.nextafter(1, 2))
ROWS_PER_PASS = 512  # so that their distances to the centroids stay in the processor's cache


@dataclass(frozen=True)
class NoveltyDetector:
    """Scores rows by their distance from the training rows, and by their odd cells."""

    schema: ExportSchema
    centroids: Centroids
    limit: float  # the distance beyond which a row is unfamiliar
    flagging: NDArray[np.bool_]  # (columns, statuses): which make a row unfamiliar

    @classmethod
    def fit(cls, train: Rows, schema: ExportSchema, workers: Workers = IN_PROCESS) -> Self:
        return cls._fitted(train, schema, workers)[0]

    @classmethod
    def cross_fitted(cls, rows: Rows, schema: ExportSchema) -> tuple[Self, NDArray[Any]]:
        """Fits a detector, and scores these rows as if it had not seen them."""
        detector, places, distances = cls._fitted(rows, schema, IN_PROCESS)
        distance = detector.distance(rows.x)
        distance[places] = distances / detector.limit
        return detector, detector._with_cells(distance, rows)

    @classmethod
    def _fitted(
        cls, train: Rows, schema: ExportSchema, workers: Workers
    ) -> tuple[Self, NDArray[Any], NDArray[Any]]:
        """A detector, with the positions and cross-validated distances that set its limit."""
        features_of = distance_features(schema)
        max_rows = min(MAX_ROWS, int(MAX_VALUES / features_of(train.x[:1]).size))
        places = np.sort(np.random.default_rng(0).permutation(len(train))[:max_rows])
        sample = train.take(places)
        features = features_of(sample.x)
        status = sample.status
        flagging, flagged = _rare_statuses(status)
        units = np.arange(len(sample))
        if sample.group is not None and len(groups := np.unique(sample.group)) >= FOLDS:
            units = np.searchsorted(groups, sample.group)
        fold = units % FOLDS
        distances = np.empty(len(sample))
        # The same in every fit, or the limit would not suit the last one.
        direction_count = min(
            features.shape[1], MAX_DIRECTIONS, max(1, (len(fold) - np.bincount(fold).max()) // 3)
        )
        if set(schema.roles.values()) - {"date", "group"} == {"text"}:
            direction_count = 0
        held_out = [fold == number for number in range(min(FOLDS, len(sample)))]
        subsets = [slice(None), *(~rows for rows in held_out)]
        centroids, *fits = workers.map(
            lambda rows: Centroids.fit(features[rows], direction_count), subsets
        )
        for rows, fit in zip(held_out, fits, strict=True):
            distances[rows] = fit.distance(features[rows])
        distance_share = (FLAGGED_SHARE - flagged.mean()) / (1 - flagged.mean())
        # The margin keeps rounding from flagging rows that tie with the limit.
        limit = (
            float(np.quantile(distances[~flagged], 1 - distance_share, method="higher")) * 1.001
            + 1e-3
        )
        return cls(schema, centroids, limit, flagging), places, distances

    def distance(self, x: Any) -> Any:
        """Each row's distance, as a multiple of the limit."""
        if isinstance(x, np.ndarray) and len(x) > ROWS_PER_PASS:
            chunks = np.split(x, range(ROWS_PER_PASS, len(x), ROWS_PER_PASS))
            with one_blas_thread():
                return np.concatenate(list(map(self.distance, chunks)))
        return self.centroids.distance(self._features(x)) / self.limit

    def scored(self, rows: Rows) -> Rows:
        return replace(rows, novelty=self._with_cells(self.distance(rows.x), rows))

    def _with_cells(self, distance: Any, rows: Rows) -> Any:
        """A row's novelty is its distance, plus 1 if a cell is unlike the training rows'."""
        if not self.flagging.size:
            return distance
        flagged = self.flagged(rows).any(1)
        return namespace(distance).where(flagged, distance + JUST_OVER_ONE, distance)

    def flagged(self, rows: Rows) -> Any:
        """The cells that alone make their row unfamiliar (rows, columns)."""
        xp = namespace(rows.status)
        columns, statuses = self.flagging.shape
        return xp.take(
            xp.asarray(self.flagging.ravel()), xp.arange(columns) * statuses + rows.status
        )

    @property
    def arrays(self) -> dict[str, Any]:
        return self.centroids._asdict() | {
            "limit": np.array([self.limit]),
            "flagging": self.flagging,
        }

    @classmethod
    def of_arrays(cls, arrays: dict[str, Any], schema: ExportSchema) -> Self:
        centroids = Centroids(*(arrays[name] for name in Centroids._fields))
        flagging = arrays["flagging"]  # a status that was added since it was stored never flags
        flagging = np.pad(flagging, [(0, 0), (0, len(Status) - flagging.shape[1])])
        return cls(schema, centroids, float(arrays["limit"][0]), flagging)

    @classmethod
    def blind(cls, schema: ExportSchema) -> Self:
        """A detector that gives every row a novelty of 0."""
        assert not isinstance(schema, TensorSchema)
        mean = distance_features(schema)(schema.blank(1))[0]
        centroids = Centroids(mean, np.zeros((len(mean), 1)), np.ones(2), np.zeros((1, 1)))
        return cls(schema, centroids, np.inf, np.zeros((len(schema.roles), len(Status)), np.bool_))

    @cached_property
    def _features(self) -> Features:
        return distance_features(self.schema)


def _rare_statuses(status: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Returns the statuses that flag a row (columns, statuses), and which of these rows they flag.

    In a column of postcodes a rare level is ordinary. So statuses are taken from the rarest
    onwards, for as long as they flag at most `CELL_SHARE` of the training rows together.
    """
    has_status = status[:, :, None] == np.array(list(Status))
    has_status[..., NEVER_FLAGGING] = False
    counts = has_status.sum(0)
    flagged = np.zeros(len(status), np.bool_)
    flagging = counts == 0
    for place in np.argsort(counts, axis=None, kind="stable"):
        column, kind = divmod(int(place), len(Status))
        if counts[column, kind] and (flagged | has_status[:, column, kind]).mean() <= CELL_SHARE:
            flagging[column, kind] = True
            flagged = flagged | has_status[:, column, kind]
    flagging[:, NEVER_FLAGGING] = False
    return flagging, flagged
