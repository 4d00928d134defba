"""Finds the time by measuring: its latest rows are harder, or each time's rows share their luck."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from uqstudy.data.effects import Values
from uqstudy.data.finding.group import blanked, clear_share
from uqstudy.data.finding.series import FoundSeries, find_series
from uqstudy.data.groups import as_numbers, residuals_of, variances_of
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import MIN_TIMES, Index
from uqstudy.data.tables.calendar import YEAR
from uqstudy.data.tables.columns.date import SLOW_INPUTS
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.labels import names_in
from uqstudy.data.tables.roles import YEARS, holds_dates, parse_ordered
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Cells, as_text
from uqstudy.data.times import far_times

MOSTLY = 0.9  # the share of cells that must look alike, so that a few odd ones change nothing
_YEAR_NAME = re.compile(r"((fiscal|calendar|report(ing)?)[\W_]?)?(year|yr|jahr|ann[ée]e|año)", re.I)
# Dates over more years that neither order the file nor form series are attributes, like birthdays.
LONGEST_UNORDERED = 15
IN_ORDER = 0.8  # the mean sign of the steps between rows, from which a column orders the file
MEASURED = 3  # columns, the most promising first. Each costs four quick models
LATEST = 0.3  # the share of the rows that the quick model must forecast
MAX_ROWS = 4000  # bounds the quick model's time
MAX_INPUTS = 20  # among which each split chooses, likewise
LEAF_ROWS = 3  # of the quick model's trees, for independent rows
CLEARLY_WORSE, SIGNIFICANT = 1.04, 0.005  # a factor in the error, and its p-value
CROWDED = 30  # rows for each time, among which copies cannot pass for the time's own effect
DISTINCT_SERIES = 0.25  # of the target's variance. Public series explain over 0.8, flights 0.14


@dataclass(frozen=True)
class PossibleTime:
    """A column of dates or years, on the rows that have a usable one."""

    name: str
    kept: Index
    times: Values
    dated: bool
    keys: dict[str, Index]  # of the columns that may name a series

    @cached_property
    def series(self) -> FoundSeries:
        others = {name: index[self.kept] for name, index in self.keys.items() if name != self.name}
        return find_series(self.times, others)

    @property
    def may_be_the_time(self) -> bool:
        steps = np.sign(np.diff(self.times))
        if steps.any() and abs(steps[steps != 0].mean()) > IN_ORDER:
            return True
        if self.dated and np.ptp(self.times) < LONGEST_UNORDERED * YEAR:
            return True
        if not self.dated and _YEAR_NAME.fullmatch(self.name):
            return True
        gaps = np.diff(np.unique(self.times))
        evenly_spaced = np.quantile(gaps, MOSTLY) < 1.2 * np.quantile(gaps, 1 - MOSTLY)
        return bool(self.series.regular and (self.series.columns or evenly_spaced))


class FoundTime(NamedTuple):
    """A possible time, with how much worse its latest rows are forecast."""

    column: PossibleTime
    ratio: float  # of the quick model's error on the latest rows to that on random ones, or else 0
    share: float  # of the variance that the times explain, if only all rows show it, or else 0

    @property
    def evidence(self) -> tuple[float, float]:
        """Orders the possible times. It is (0, 0) for one that cannot split the rows."""
        return (self.ratio, self.share) if self.has_enough_times else (0, 0)

    @property
    def has_enough_times(self) -> bool:
        return len(np.unique(self.column.times)) >= MIN_TIMES


def series_keys(source: LabelledTable, spared: Collection[str]) -> dict[str, Index]:
    """The values of each column that may name a series."""
    keys = {}
    for name, role in source.roles.items():
        if name in spared or name in source.table.repeated or role in ("date", "text"):
            continue
        cells = source.table[name]
        if role == "number" and not _are_mostly_whole(cells[:100]):
            continue
        names, index = names_in(cells)
        if 1 < len(names) <= len(index) / 3:
            keys[name] = index
    return keys


def _are_mostly_whole(cells: Cells) -> bool:
    names, index = names_in(cells)
    whole = np.array([name.isdecimal() or not name for name in names])
    return bool(whole[index].mean() >= MOSTLY)


def possible_time(source: LabelledTable, name: str, keys: dict[str, Index]) -> PossibleTime:
    times = parse_ordered(source.table, name, source.parse_options)
    kept = np.flatnonzero(~np.isnan(times) & ~far_times(times))
    return PossibleTime(name, kept, times[kept], holds_dates(source.table[name]), keys)


def find_time(
    source: LabelledTable, rows: Rows, schema: Schema, groups: Index | None, spared: Collection[str]
) -> FoundTime | None:
    """The likeliest time, if any column could be one. `rows` are all the table's, under `schema`.

    The `spared` columns name no series.
    """
    if not (names := list(_of_dates_or_years(source))):
        return None
    keys = series_keys(source, spared)
    y = as_numbers(rows, np.arange(len(rows)))
    columns = [possible_time(source, name, keys) for name in names]
    filled = [time for time in columns if 2 * len(time.kept) > len(rows) and np.ptp(time.times)]
    filled.sort(key=lambda time: -_promise(time, y))
    measured = islice((time for time in filled if time.may_be_the_time), MEASURED)
    judged = []
    for time in measured:
        ratio = worsening(time, rows, schema, groups)
        share = 0.0 if ratio else _shared_luck(time, rows, schema, groups)
        judged.append(FoundTime(time, ratio, share))
    return max(judged, key=lambda time: time.evidence, default=None)


def series_differ(column: PossibleTime, rows: Rows) -> bool:
    """Whether the column's series have clearly different levels."""
    from scipy.stats import rankdata

    y = as_numbers(rows, np.arange(len(rows)))
    ranks = rankdata(y[column.kept], axis=0)  # so that no odd value decides
    within, between = variances_of(ranks, column.series.of_row)
    return between >= DISTINCT_SERIES * (within + between)


def _of_dates_or_years(source: LabelledTable) -> Iterator[str]:
    """The columns that hold dates or years, whatever their roles."""
    table = source.table
    for name, role in source.roles.items():
        if name in table.repeated:
            continue
        sample = table[name][:: 1 + len(table) // 200]
        texts = [text for text in as_text(sample).tolist() if text]
        years = sum(text.isdecimal() and YEARS[0] <= int(text) <= YEARS[1] for text in texts)
        if texts and (role == "date" or years >= MOSTLY * len(texts) or holds_dates(sample)):
            yield name


def _promise(column: PossibleTime, y: Values) -> float:
    """The share of the target's variance between periods, which is quick to find."""
    ranks = column.times.argsort(kind="stable").argsort()
    within, between = variances_of(y[column.kept], ranks // round(len(ranks) ** 0.5))
    return between / (within + between or 1)


def worsening(column: PossibleTime, rows: Rows, schema: Schema, groups: Index | None) -> float:
    """Scores the latest rows by a model that saw none of them, and by one that saw the others.

    Returns the ratio of the two errors if the first is clearly higher, and else 0.
    """
    from scipy.stats import ttest_rel
    from sklearn.ensemble import ExtraTreesRegressor

    random = np.random.default_rng(0)
    series = column.series.of_row
    y = as_numbers(rows, np.arange(len(rows)))[column.kept]
    if column.series.columns and rows.y.dtype.kind == "f":
        y = _within_series(y[:, 0], series)[:, None]
    other_inputs = _other_inputs(schema, column.name)
    units = np.arange(len(y)) if groups is None or column.series.columns else groups[column.kept]
    # Whole series are sampled, or their neighbouring rows would be lost.
    luck = random.random(series.max() + 1)[series] + 1e-6 * random.random(len(y))
    sample = luck.argsort()[:MAX_ROWS]
    times = np.unique(column.times[sample], return_inverse=True)[1]
    x = np.column_stack([rows.x[column.kept[sample]][:, other_inputs], times])
    y = y[sample]
    half = random.permutation(units.max() + 1)[units[sample]] % 2
    late = times > min(np.quantile(times, 1 - LATEST), times.max() - 1)
    if late.all() or len(np.unique(half[late])) < 2:
        return 0.0
    # The rows of one group and time say little more than one of them.
    leaf = LEAF_ROWS * len(y) // len(np.unique(units[sample] * len(y) + times))

    def errors(train: Index, scored: Index, x: Values = x) -> Values:
        trees = ExtraTreesRegressor(
            30, min_samples_leaf=leaf, max_features=min(x.shape[1], MAX_INPUTS), random_state=0
        )
        guesses = trees.fit(x[train], y[train].squeeze()).predict(x[scored])
        distances = np.linalg.norm(guesses.reshape(len(scored), -1) - y[scored], axis=1)
        return distances if rows.y.dtype.kind == "f" else distances**2  # for classes, Brier's score

    early = random.permutation(np.flatnonzero(~late))
    first_half, second_half = (np.flatnonzero(late & (half == number)) for number in (0, 1))
    # At the edge of the period trees have fewer neighbours, even if the time means nothing.
    timeless = x * (np.arange(x.shape[1]) < len(other_inputs))
    ahead_errors = min(
        (errors(early, np.append(first_half, second_half), inputs) for inputs in (x, timeless)),
        key=np.sum,
    )
    among_errors = np.concatenate(
        [
            errors(np.append(seen, early[len(seen) :]), scored)
            for seen, scored in ((second_half, first_half), (first_half, second_half))
        ]
    )
    if not ahead_errors.mean() > CLEARLY_WORSE * among_errors.mean():
        return 0.0
    clear = ttest_rel(ahead_errors, among_errors, alternative="greater").pvalue < SIGNIFICANT
    return float(ahead_errors.mean() / max(among_errors.mean(), 1e-12)) if clear else 0.0


def _shared_luck(column: PossibleTime, rows: Rows, schema: Schema, groups: Index | None) -> float:
    """The share of the variance that crowded times explain, as a day's weather does of delays.

    The quick model's sample has too few rows of each time to learn that. The study's models would,
    and a random split would then promise what no new time can keep.
    """
    times = np.unique(column.times, return_inverse=True)[1]
    units = np.arange(len(times)) if groups is None else groups[column.kept]
    firsts = np.unique(units * len(times) + times, return_index=True)[1]  # of each group and time
    if len(times) <= MAX_ROWS or len(firsts) < CROWDED * (times.max() + 1):
        return 0.0
    time_inputs = np.arange(rows.x.shape[1])[schema.places.get(column.name, slice(0))]
    slow_inputs = np.setdiff1d(time_inputs, _other_inputs(schema, column.name))
    timeless = blanked(rows.take(column.kept[firsts]), slow_inputs)
    residuals = residuals_of(timeless, schema.category_sizes, times[firsts], np.arange(len(firsts)))
    return clear_share(residuals, times[firsts])


def _other_inputs(schema: Schema, time: str) -> list[int]:
    """Each other column's first input, and the time's cycles but the year's.

    Those would hide a trend in their noise. Without the year, a season too makes a date the time.
    """
    places = [place.start for name, place in schema.places.items() if name != time]
    if schema.roles.get(time) != "date":
        return places
    cycles = range(schema.places[time].start, schema.places[time].stop)
    return places + [place for number, place in enumerate(cycles) if number not in SLOW_INPUTS]


def _within_series(y: Values, series: Index) -> Values:
    """Ranks from 0 to 1, so that neither a large series nor an odd value counts for more."""
    sizes = np.bincount(series)
    order = np.lexsort((np.random.default_rng(0).random(len(y)), y, series))
    ranks: Values = (order.argsort() - (sizes.cumsum() - sizes)[series]) / sizes[series]
    return ranks
