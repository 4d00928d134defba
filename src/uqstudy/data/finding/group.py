"""Finds the column whose repeated values, such as customers' numbers, tie their rows together."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.effects import Values
from uqstudy.data.groups import as_numbers, residuals_of, variances_of
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Index
from uqstudy.data.tables.grouping import without_a_group
from uqstudy.data.tables.identifiers import MANY_VALUES
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.labels import names_in
from uqstudy.data.tables.schema import Schema

LEAST_REPEATED = 0.05  # a share of the rows
LEAST_UNITS = 30  # groups of equal size that they are worth, or a split by them would be luck
# Fewer and larger groups, such as states, are categories whose effects the methods can learn.
MOST_ROWS_EACH = 100
SURELY_GROUPS = 500  # so many cannot be learned as levels, however large each is
LEAST_SHARE, SIGNIFICANT = 0.05, 1e-4  # of the variance that the other inputs leave
SMOOTH = 0.4  # the correlation between neighbouring values from which a number is a measurement


class FoundGroup(NamedTuple):
    """A column of groups, with how much of the target it explains."""

    share: float  # of the variance that the other inputs leave
    column: str
    groups: int
    of_row: Index  # a row without a group has one of its own


def find_group(
    source: LabelledTable, rows: Rows, schema: Schema, spared: Collection[str]
) -> FoundGroup | None:
    """The column that explains most of the target. `rows` are all the table's, under `schema`."""
    possible_groups = []
    for name, role in source.roles.items():
        if name in spared or name in source.table.repeated or role in ("date", "text"):
            continue
        cells = source.table[name]
        if cells.dtype.kind == "f" and (np.nan_to_num(cells) % 1).any():
            continue
        names, index = names_in(cells)
        alone = without_a_group(names, index)
        if not _has_many_small_groups(index[~alone], len(index)):
            continue
        if role == "number" and _is_a_measurement(names, index[~alone], rows.take(~alone)):
            continue
        groups = np.where(alone, len(names) + np.arange(len(index)), index)
        other_inputs = blanked(rows, schema.places.get(name, slice(0)))
        residuals = residuals_of(other_inputs, schema.category_sizes, groups, np.arange(len(rows)))
        if share := clear_share(residuals[~alone], index[~alone]):
            possible_groups.append(FoundGroup(share, name, len(np.unique(index[~alone])), groups))
    # A measurement that each group has once ties with the group's name.
    return max(
        possible_groups,
        key=lambda group: (source.roles[group.column] != "number", group.share),
        default=None,
    )


def _has_many_small_groups(index: Index, rows: int) -> bool:
    sizes = np.unique(index, return_counts=True)[1]
    if len(sizes) < MANY_VALUES or sizes[sizes > 1].sum() < LEAST_REPEATED * rows:
        return False
    even = sizes.sum() ** 2 / (sizes @ sizes) >= LEAST_UNITS
    return bool(even and (sizes.mean() <= MOST_ROWS_EACH or len(sizes) >= SURELY_GROUPS))


def _is_a_measurement(names: list[str], index: Index, rows: Rows) -> bool:
    """Whether a column of whole numbers measures something, and names no groups.

    Numbered groups count up, none is huge, and neighbours are alike in neither size nor mean.
    """
    present, index = np.unique(index, return_inverse=True)
    if not all(names[place].isdecimal() for place in present):
        return True
    values = np.array([names[place] for place in present], np.float64)
    low, high = np.quantile(values, [0.02, 0.98])
    sizes = np.bincount(index)
    order = values.argsort()
    if high - low > 2 * len(values) or sizes.max() > max(0.02 * len(index), 3 * sizes.mean()):
        return True
    targets = as_numbers(rows, np.arange(len(rows)))
    means = [np.bincount(index, target) / sizes for target in targets.T]
    return any(_correlation_with_next(series[order]) > SMOOTH for series in (sizes, *means))


def _correlation_with_next(values: NDArray[Any]) -> float:
    centred = values - values.mean()
    return float(centred[1:] @ centred[:-1] / (centred @ centred or 1))


def blanked(rows: Rows, places: slice | Index) -> Rows:
    """The same rows, with zeros for the inputs in these places."""
    x = rows.x.copy()
    x[:, places] = 0
    return replace(rows, x=x)


def clear_share(residuals: Values, groups: Index) -> float:
    """The share of the variance between the groups, or 0 if it is small or may be chance."""
    from scipy.special import fdtrc

    residuals = residuals.clip(*np.quantile(residuals, [0.005, 0.995], 0))  # of odd cells
    within, between = variances_of(residuals, groups)
    count = len(np.unique(groups))
    ratio = 1 + len(groups) / count * between / max(within, 1e-12)
    clear = fdtrc(count - 1, len(groups) - count, max(ratio, 0)) < SIGNIFICANT
    share = between / (within + between or 1)
    return share if clear and share >= LEAST_SHARE else 0.0
