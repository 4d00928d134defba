"""Finds what ties a table's rows together: copies, an identifier that repeats, or time.

A random split of such rows tests a model on what it has as good as seen, and so flatters it.
"""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.splitting import MIN_TIMES, Index
from uqstudy.data.tables.identifiers import names_an_entity
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.roles import is_postcode, parse_ordered
from uqstudy.data.tables.table import distinct
from uqstudy.errors import UserError

ROWS_PER_BLOCK, NEIGHBOURS = 4000, 16
NEAR = 0.1  # a copy is this much nearer than the last of the neighbours
LEAST_COPIES, MOSTLY_COPIES = 0.05, 0.8  # shares of the rows
FEW_LEVELS, MANY_LEVELS, MANY_ROWS_EACH = 40, 100, 25
SIGNIFICANT = 1e-4
LONGEST_UNORDERED = 15 * 365  # days. Dates over more that do not order the file are attributes
_ATTRIBUTE = re.compile(r"birth|born|\bdob\b|geburt|built|founded|expir", re.IGNORECASE)


class Found(NamedTuple):
    column: str
    reason: str


def copies_among(x: NDArray[Any], y: NDArray[Any], categories: int) -> Index | None:
    """Returns a group for each encoded row, which its exact and near copies share.

    Rows also match by chance. So this returns None unless far more have a copy than do when the
    columns are shuffled, and unless copies share their targets more often than neighbours do.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    random, codes = np.random.default_rng(0), x.shape[1] - categories
    points = x.astype(np.float64)
    points[:, codes:] = np.sin(points[:, codes:] * 12.9898)  # levels have no order
    points -= points.mean(0)
    direction = random.normal(size=points.shape[1])

    def search(own: NDArray[Any]) -> Iterator[_Matches]:
        """Copies lie side by side along any direction, so blocks along one are searched apart."""
        order = (own @ direction).argsort(kind="stable")
        blocks = np.array_split(order, 1 + len(own) // ROWS_PER_BLOCK)
        middle = len(blocks) // 2
        return (_matches(own, y, rows) for rows in blocks[middle:] + blocks[:middle])

    real = search(points)
    first, shuffled = next(real), next(search(random.permuted(points, axis=0)))
    shared = first.share > MOSTLY_COPIES or first.share - first.by_neighbour > LEAST_COPIES
    if not shared or first.share < LEAST_COPIES + 3 * shuffled.share:
        return None
    ends = np.hstack([own.pairs for own in (first, *real)])
    links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(x), len(x)))
    return connected_components(links, directed=False)[1].astype(np.intp)


class _Matches(NamedTuple):
    pairs: Index  # (2, pairs) of copies
    share: float  # of rows whose nearest row is a copy, with their target
    by_neighbour: float  # the same if the first row beyond the near ones took its place


def _matches(points: NDArray[Any], y: NDArray[Any], rows: Index) -> _Matches:
    """A row that many others equal is a common case, and no copy."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) - 1), algorithm="brute")
    distances, others = search.fit(points[rows]).kneighbors()
    near = distances < NEAR * distances[:, -1:] - 1e-6
    tolerance = NEAR * y.std() if y.dtype.kind == "f" else 0
    alike = np.abs(y[rows[others]] - y[rows, None]) <= tolerance
    beyond = alike[np.arange(len(rows)), near.sum(1)]
    own, ranks = np.nonzero(near)
    shares = (float((near[:, 0] & same).mean()) for same in (alike[:, 0], beyond))
    return _Matches(rows[np.stack([own, others[own, ranks]])], *shares)


def find_group(source: LabelledTable, y: NDArray[Any], spared: Collection[str]) -> Found | None:
    """Looks for a column with many values of a few rows each, such as a customer's number."""
    found = []
    for name, own in source.inferred_roles.items():
        if name in spared or own.role not in ("category", "identifier", "number"):
            continue
        if (cells := source.table[name]).dtype.kind == "f" and (np.nan_to_num(cells) % 1).any():
            continue
        texts, index = distinct(cells)
        counts, named = np.bincount(index), names_an_entity(name, texts)
        least, most = (FEW_LEVELS, 4 * MANY_ROWS_EACH) if named else (MANY_LEVELS, MANY_ROWS_EACH)
        repeats = (counts[index] > 1).mean() >= LEAST_COPIES and "" not in texts
        if not repeats or len(texts) < least or counts.mean() > most or is_postcode(name):
            continue
        if named or _alike_within(texts, index, y, numbers=own.role == "number"):
            reason = f"its {len(texts):,} values repeat, with {counts.mean():.1f} rows each"
            found.append((not named, len(texts), Found(name, reason)))
    return min(found)[2] if found else None


def _alike_within(texts: list[str], index: Index, y: NDArray[Any], numbers: bool) -> bool:
    """Whether two rows with one value have more alike targets than two with neighbouring values.

    A measurement's neighbouring values mean nearly the same. An identifier's do not.
    """
    from scipy import stats

    counts, order = np.bincount(index), np.argsort(texts).argsort()
    if numbers:
        if not all(text.isdecimal() for text in texts):
            return False
        values = np.array(texts, dtype=float)
        if np.ptp(values) > 2 * len(values):  # identifiers that are numbers count up
            return False
        order = values.argsort().argsort()
    if counts.max() > max(0.02 * len(y), 3 * counts.mean()):
        return False
    shuffled = np.random.default_rng(0).permutation(len(y))
    rows = shuffled[order[index][shuffled].argsort(kind="stable")]
    gaps = np.diff(stats.rankdata(y)[rows]) ** 2 if y.dtype.kind == "f" else np.diff(y[rows]) != 0
    within, between = (gaps[(np.diff(index[rows]) == 0) == same] * 1.0 for same in (True, False))
    with warnings.catch_warnings(action="ignore"):  # of targets that never differ
        test = stats.ttest_ind(within, between, equal_var=False, alternative="less")
    return bool(test.pvalue < SIGNIFICANT and within.mean() < 0.97 * between.mean())


def find_time(source: LabelledTable, y: NDArray[Any], spared: Collection[str]) -> Found | None:
    """Looks for a column of dates along which the target or an input moves. The latest wins."""
    from scipy.stats import spearmanr

    table, options, found = source.table, source.parse_options, []
    for name in (n for n, role in source.roles.items() if role == "date" and n not in spared):
        days = parse_ordered(table, name, options)
        if _ATTRIBUTE.search(name.replace("_", " ")) or np.isnan(days).any():
            continue
        steps = np.sign(np.diff(days))
        in_order = abs(spearmanr(days, np.arange(len(days)))[0]) > 0.9 or abs(steps.mean()) > 0.7
        if len(np.unique(days)) < MIN_TIMES or not (in_order or np.ptp(days) < LONGEST_UNORDERED):
            continue
        targets = [y == code for code in range(min(20, y.max() + 1))] if source.classes else [y]
        series = [("the target", own) for own in targets]
        with suppress(UserError):  # a bad cell is named when the rows are encoded
            numbers = (n for n, role in source.roles.items() if role == "number")
            series += [(f"'{n}'", parse_numbers(table, n, options.decimal)) for n in numbers]
        moving = (what for what, own in series if _moves(own, days, SIGNIFICANT / len(series)))
        if what := next(moving, None):
            found.append((np.median(days), Found(name, f"{what} moves along it")))
    return max(found)[1] if found else None


def _moves(values: NDArray[Any], days: NDArray[Any], level: float) -> bool:
    """Whether the values differ between a few long periods, or between many short ones."""
    from scipy.stats import kruskal

    values = values[days.argsort(kind="stable")].astype(np.float64)
    if len(np.unique(values := values[~np.isnan(values)])) < 2 or len(values) < MIN_TIMES:
        return False
    for periods in (4, round(len(values) ** 0.5)):
        test = kruskal(*np.array_split(values, periods))
        if test.pvalue < level and test.statistic - periods > 0.02 * len(values):
            return True
    return False
