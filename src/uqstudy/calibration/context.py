"""What calibration knows about rows beside the model's predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RowContext:
    novelty: NDArray[np.float64] | None = None  # from the inputs; see `NoveltyDetector.score`
    group: NDArray[Any] | None = None  # the text of the column that `coverage_by` names

    def take(self, rows: Any) -> "RowContext":
        return RowContext(
            *(None if own is None else own[rows] for own in (self.novelty, self.group))
        )

    @staticmethod
    def joined(parts: "list[RowContext]") -> "RowContext":
        fields = zip(*((part.novelty, part.group) for part in parts), strict=True)
        return RowContext(*(None if own[0] is None else np.concatenate(own) for own in fields))


NO_CONTEXT = RowContext()


def group_keys(texts: NDArray[Any]) -> tuple[list[str], NDArray[np.intp]]:
    """Returns the distinct groups, and each row's. `North` equals `NORTH`, and `1` equals `1.0`."""
    distinct, index = np.unique(texts, return_inverse=True)
    keys = np.array([text.casefold().removesuffix(".0") for text in distinct], dtype=object)
    merged, place = np.unique(keys, return_inverse=True)
    return merged.tolist(), place[index]
