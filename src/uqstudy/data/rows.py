"""New rows, encoded for the model."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class EncodedRows(NamedTuple):
    identifiers: dict[str, Any]  # columns that are copied to the output
    x: NDArray[Any]
    status: NDArray[Any]  # of each cell (rows, columns); see `columns.Status`
    group: NDArray[Any] | None = None  # the text of the column that `coverage_by` names

    def take(self, rows: Any) -> "EncodedRows":
        """Returns these rows, without the identifiers."""
        group = None if self.group is None else self.group[rows]
        return EncodedRows({}, self.x[rows], self.status[rows], group)
