"""A summary of the rows that an export was made with, which `uqstudy monitor` compares with."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Index
from uqstudy.data.status import Status
from uqstudy.data.tables.columns import AnyColumn
from uqstudy.data.tables.columns.category import CategoryColumn
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.columns.text import TextColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.networks.tensor_schema import ExportSchema
from uqstudy.options import Options
from uqstudy.tasks.intervals import independent_units

BINS = 10
BINS_FOR_GROUPS = 20
SAME = 1e-4  # standardised values this near are one value, written with other digits
REPEATED = 0.05  # the share of rows from which a single value gets a bin of its own


class Histogram(Options):
    """Counts of one column's encoded values. The last bin holds the empty cells."""

    edges: list[float]  # a bin includes its upper edge. A category's bins are its levels
    counts: list[int]
    worth: float | None = None  # of rows in groups: as how many independent ones they count

    @classmethod
    def of(
        cls, column: AnyColumn, inputs: NDArray[Any], status: NDArray[Any], groups: Index | None
    ) -> Self:
        present = inputs[~empty_cells(column, inputs, status), 0]
        numeric = type(column) is NumberColumn and not column.is_time and len(present)
        edges = _edges(present) if numeric else []
        size = len(column.levels) + 2 if isinstance(column, CategoryColumn) else len(edges) + 2
        bins = cls(edges=edges, counts=[0] * size).bins(column, inputs, status)
        worth = None if groups is None else independent_rows(by_group(bins, groups, size))
        return cls(edges=edges, counts=np.bincount(bins, minlength=size).tolist(), worth=worth)

    def bins(self, column: AnyColumn, inputs: NDArray[Any], status: NDArray[Any]) -> Index:
        """The bin of each of these cells of that column."""
        values = inputs[:, 0]
        edges = np.array([-np.inf, *self.edges])
        last = len(self.counts) - 1
        if isinstance(column, CategoryColumn):
            bins = np.where(values < last, values - 1, -1).astype(int) % last
        else:
            below = np.searchsorted(edges, values + SAME, "right") - 1
            bins = below - (values - edges[below] < SAME)
        return np.where(empty_cells(column, inputs, status), last, bins)

    def labels(self, column: AnyColumn) -> list[str]:
        if isinstance(column, CategoryColumn):
            return [*column.levels[: len(self.counts) - 2], "(other)", "(empty)"]
        if not isinstance(column, NumberColumn) or not self.edges:
            return ["(filled)", "(empty)"]
        values = column.values(np.array(self.edges))
        ends = [
            f"{value:.4g}" for value in np.where(np.abs(values) < 1e-6 * column.scale, 0, values)
        ]
        inner = [low if low == high else f"{low} to {high}" for low, high in pairwise(ends)]
        return [f"to {ends[0]}", *inner, f"over {ends[-1]}", "(empty)"]


class Profile(Options):
    """What the export's own rows looked like."""

    histograms: dict[str, Histogram]  # by column. Images have none
    unusual_shares: list[float]  # of each column's cells
    unfamiliar_share: float  # by the inputs alone
    test_nll: float | None = None  # of the study's test rows

    @classmethod
    def of(cls, schema: ExportSchema, rows: Rows) -> Self:
        assert rows.novelty is not None
        return cls(
            histograms={
                column.name: Histogram.of(column, inputs, status, rows.group)
                for column, inputs, status in by_column(schema, rows)
            },
            unusual_shares=(rows.status > 0).mean(0).tolist(),
            unfamiliar_share=float((rows.novelty > 1).mean()),
        )


def by_column(
    schema: ExportSchema, rows: Rows
) -> list[tuple[AnyColumn, NDArray[Any], NDArray[Any]]]:
    """Returns each column with its encoded inputs and statuses. New groups are no drift."""
    if not isinstance(schema, Schema):
        return []
    inputs = (rows.x[:, place] for place in schema.places.values())
    columns = zip(schema.columns, inputs, rows.status.T, strict=True)
    return [column for column in columns if column[0] is not schema.group_column]


def by_group(bins: Index, groups: Index, size: int) -> Any:
    """Counts the rows as a sparse matrix (groups, bins)."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(bins)), (groups, bins)), (groups.max(initial=0) + 1, size))


def independent_rows(counts: Any) -> float:
    """How many independent rows would tell a histogram as well as these (groups, bins) do.

    It divides by the largest design effect of any combination of the bins (Rao and Scott 1981).
    """
    sizes = counts.sum(1)
    totals = counts.sum(0)
    units = independent_units(None, sizes[sizes > 0])
    rows = float(sizes.sum())
    largest = np.argsort(-totals)[: min(BINS_FOR_GROUPS, np.count_nonzero(totals))]
    shares = totals[largest] / rows
    deviations = (counts[:, largest].toarray() - np.outer(sizes, shares)) / np.sqrt(rows * shares)
    design_effect = np.linalg.eigvalsh(deviations.T @ deviations)[-1]
    return max(units, rows / max(1.0, float(design_effect)))


def empty_cells(column: AnyColumn, inputs: NDArray[Any], status: NDArray[Any]) -> NDArray[np.bool_]:
    empty = status == Status.EMPTY
    assert column.role != "group"
    if isinstance(column, TextColumn):
        return empty | (inputs[:, -1] == 1)
    if isinstance(column, NumberColumn):
        return empty | (inputs[:, -1] == 1) if column.flag_missing else empty
    return empty | (inputs[:, 0] == column.levels.index("") + 1) if "" in column.levels else empty


def _edges(values: NDArray[np.float32]) -> list[float]:
    """Deciles. A repeated value gets an edge just below it too, so any move away from it shows."""
    exact = np.quantile(values, np.linspace(0, 1, BINS + 1)[1:-1], method="lower")
    deciles = exact.astype(np.float64).round(2)  # so that no row's value can be read back
    distinct, counts = np.unique(values, return_counts=True)
    repeated = distinct[counts >= max(5, REPEATED * len(values))]
    below = np.nextafter(repeated, np.float32(-np.inf))
    deciles = deciles[np.abs(deciles[:, None] - repeated).min(1, initial=1) > 0.01]
    return np.unique(np.concatenate([deciles, repeated, below])).tolist()
