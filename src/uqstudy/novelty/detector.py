"""Combines the distance with checks of single cells into one score, which flags few usual rows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import AnySchema
from uqstudy.data.tables.columns import Status
from uqstudy.files.storage import damaged
from uqstudy.files.tensors import array_bytes, read_arrays
from uqstudy.novelty.distance import Centroids
from uqstudy.novelty.features import Features, distance_features

FLAGGED_SHARE = 0.04  # of ordinary rows, by their inputs. The members' disagreement adds a few
CELL_SHARE = 0.02  # the part of that which the checks of single cells may use up
MAX_ROWS, MAX_VALUES = 8000, 2e7  # of the sample that it is fitted on
FOLDS = 5
JUST_OVER_ONE = np.nextafter(1, 2)
ROWS_PER_PASS = 512  # so that their distances to the centroids stay in the processor's cache


@dataclass(frozen=True)
class NoveltyDetector:
    schema: AnySchema
    centroids: Centroids
    limit: float  # the distance beyond which a row is unfamiliar
    flagging: NDArray[np.bool_]  # (columns, statuses): which make a row unfamiliar

    @classmethod
    def fit(cls, train: NDArray[Any], schema: AnySchema) -> Self:
        """`train` holds encoded training rows. The limit comes from cross-validated distances."""
        features_of = distance_features(schema)
        most = min(MAX_ROWS, int(MAX_VALUES / features_of(train[:1]).size))
        x = train[np.sort(np.random.default_rng(0).permutation(len(train))[:most])]
        features, status = features_of(x), schema.status(x)
        flagging, flagged = _rare_statuses(status)
        fold, distances = np.arange(len(x)) % FOLDS, np.empty(len(x))
        for own in (fold == number for number in range(min(FOLDS, len(x)))):
            distances[own] = Centroids.fit(features[~own]).distance(features[own])
        left = (FLAGGED_SHARE - flagged.mean()) / (1 - flagged.mean())
        # The margin keeps rounding from flagging rows that tie with the limit.
        limit = float(np.quantile(distances[~flagged], 1 - left, method="higher")) * 1.001 + 1e-3
        return cls(schema, Centroids.fit(features), limit, flagging)

    def distance(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's distance, as a multiple of the limit."""
        chunks = (x[start : start + ROWS_PER_PASS] for start in range(0, len(x), ROWS_PER_PASS))
        parts = [self.centroids.distance(self._features(own)) for own in chunks]
        return np.concatenate([np.empty(0), *parts]) / self.limit

    def score(self, x: NDArray[Any], status: NDArray[Any] | None = None) -> NDArray[np.float64]:
        """The distance, plus 1 if a cell is unlike the training rows'. Above 1 is unfamiliar."""
        status = self.schema.status(x) if status is None else status
        flagged = self.flagging[np.arange(status.shape[1]), status].any(1)
        return self.distance(x) + flagged * JUST_OVER_ONE

    def save(self, file: Path) -> None:
        arrays = self.centroids._asdict() | {"limit": [self.limit], "flagging": self.flagging}
        file.write_bytes(array_bytes(arrays))

    @classmethod
    def load(cls, file: Path, schema: AnySchema) -> Self:
        arrays = read_arrays(file)
        try:
            limit, flagging = float(arrays.pop("limit")[0]), arrays.pop("flagging")
            return cls(schema, Centroids(**arrays), limit, flagging)
        except (KeyError, TypeError):
            raise damaged(file) from None

    @cached_property
    def _features(self) -> Features:
        return distance_features(self.schema)


def _rare_statuses(status: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Returns the statuses that flag a row (columns, statuses), and which of these rows they flag.

    In a column of postcodes a rare level is ordinary. So statuses are taken from the rarest
    onwards, for as long as they flag at most `CELL_SHARE` of the training rows together.
    """
    found = status[:, :, None] == np.array(list(Status))
    counts, flagged = found.sum(0), np.zeros(len(status), np.bool_)
    flagging = counts == 0
    for place in np.argsort(counts, axis=None, kind="stable"):
        column, kind = divmod(int(place), len(Status))
        if counts[column, kind] and (flagged | found[:, column, kind]).mean() <= CELL_SHARE:
            flagging[column, kind], flagged = True, flagged | found[:, column, kind]
    flagging[:, [Status.USUAL, Status.AMBIGUOUS, Status.CUT_SHORT]] = False
    return flagging, flagged
