"""Applies what is found in a table (its group, its time, a count as target), and says why."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqstudy.data.counts import looks_like_counts, varies_like_counts
from uqstudy.data.finding.group import FoundGroup, find_group
from uqstudy.data.finding.plain import find_copies, plain_rows
from uqstudy.data.finding.time import (
    FoundTime,
    PossibleTime,
    find_time,
    possible_time,
    series_differ,
    series_keys,
    worsening,
)
from uqstudy.data.settings import DataSettings
from uqstudy.data.splitting import Index
from uqstudy.data.tables.labelled import LabelledTable, describe_columns, with_times
from uqstudy.errors import UserError
from uqstudy.options import AUTO, listed
from uqstudy.tasks.metrics import multiple

RECURRING = 0.3  # the share of the latest rows in earlier groups, from which a time would mix them


class Structure(NamedTuple):
    """A table and its settings, with what was found applied to them."""

    source: LabelledTable
    settings: DataSettings
    reasons: dict[str, str]  # a sentence on each thing found, by the key that would turn it off
    untimed: tuple[str, str] | None  # a date by which the rows are not split, and why not


def with_structure(
    source: LabelledTable,
    requested: DataSettings,
    turned_off: Collection[str],
    leave_out_far: bool = False,
) -> Structure:
    """Looks for the `group`, `time` and `series` that the user has neither named nor `turned_off`.

    A time far from all others raises, unless `leave_out_far`.
    """
    search = _Search(source, requested, turned_off)
    time = search.time
    series = search.series
    group = search.group
    data_keys = {"time": time, "series": series, "group_copies": "group" not in turned_off}
    reasons = {}
    if time and source.targets:
        raise UserError(
            f"'{time}' is the rows' time{search.why_timed}, and a time works with one target only. "
            "Name one target or, to split the rows at random, pass --time none."
        )
    if time and not requested.time:
        reasons["time"] = f"The rows are split by time, on '{time}'{search.why_timed}."
    if series and not requested.series:
        names = listed([f"'{name}'" for name in series])
        reasons["series"] = f"Each series, named by {names}, gets its own level, slope and season."
    if group:
        is_input = search.given_roles.get(group.column, "category") == "category"
        is_input &= not source.targets  # which cannot have known groups
        data_keys |= {"group": group.column, "new_groups": "some" if is_input else "all"}
        use = "Known and new values each get their own bounds" if is_input else "It is no input"
        reasons["group"] = (
            f"'{group.column}' groups the rows: its {group.groups:,} values explain "
            f"{group.share:.0%} of what the other columns leave. {use}."
        )
    settings = requested.model_copy(update=data_keys)
    settings.check_structure()
    if time or group or requested.series:
        described = describe_columns(
            source.table, source.target, source.classes, settings, source.task
        )
        source = with_times(replace(described, held_out=source.held_out), time, leave_out_far)
    if not (settings.group or time) and (copies := find_copies(source, settings)) is not None:
        share = (np.bincount(copies)[copies] > 1).mean()
        reasons["group"] = (
            f"{share:.0%} of the rows have a copy or a near copy, which stays in their part."
        )
    return Structure(source, settings, reasons, search.untimed)


class _Search:
    """The three searches, which need each other's results."""

    def __init__(
        self, source: LabelledTable, requested: DataSettings, turned_off: Collection[str]
    ) -> None:
        self.source = source
        self.requested = requested
        self.turned_off = turned_off
        table = source.table
        self.given_roles = {table.find(name): role for name, role in requested.columns.items()}
        named = (requested.weight, requested.exposure, requested.group, requested.time)
        self.named = {table.find(name) for name in (*filter(None, named), *requested.series)}

    @cached_property
    def time(self) -> str | None:
        if self.requested.time or not self._likeliest_time:
            return self.requested.time
        return None if self.untimed else self._likeliest_time.column.name

    @property
    def why_timed(self) -> str:
        ratio, share = self._likeliest_time.evidence if self._likeliest_time else (0, 0)
        if share:
            return f": its values explain {share:.0%} of what the other columns leave"
        return f": a quick model errs {multiple(ratio)} as much on the latest rows" if ratio else ""

    @cached_property
    def untimed(self) -> tuple[str, str] | None:
        if self.requested.time or "time" in self.turned_off:
            return None
        if (likeliest := self._likeliest_time) is None:
            dates = (name for name, role in self.source.roles.items() if role == "date")
            return next(((name, "it looks like an attribute of the rows") for name in dates), None)
        name = likeliest.column.name
        if not likeliest.has_enough_times:
            return name, "it has too few distinct values"
        if not (any(likeliest.evidence) or self.requested.series or self.requested.season != AUTO):
            return name, "a quick model does as well on its latest rows as on any"
        if self.requested.group and _recur(self._groups, likeliest.column):
            return name, f"that would divide the groups. Yet it looks like the time{self.why_timed}"
        return None

    @cached_property
    def series(self) -> list[str]:
        if self.requested.series or not self._timed or "series" in self.turned_off:
            return self.requested.series
        has_trend = self.source.roles[self._timed.name] in ("date", "number", "identifier")
        names = self._timed.series.columns
        are_inputs = all(self.given_roles.get(name, "category") == "category" for name in names)
        if not (names and has_trend and are_inputs):
            return []
        return names if self._series_matter(self._timed) else []

    def _series_matter(self, time: PossibleTime) -> bool:
        """Whether the series differ in level, or move with the time.

        Otherwise a level and a scale for each would only follow its noise.
        """
        rows, schema = plain_rows(self.source, self.requested)
        if series_differ(time, rows):
            return True
        if self._likeliest_time:  # which has been measured
            return bool(self._likeliest_time.ratio)
        return bool(worsening(time, rows, schema, self._groups))

    @property
    def group(self) -> FoundGroup | None:
        """The repeating column, unless the time or the series cover it."""
        if self._repeating and self._repeating.column == self.time:
            return None
        if not (self.series and self._timed and self._repeating):
            return self._repeating
        groups = self._repeating.of_row[self._timed.kept]
        series = self._timed.series.of_row
        pairs = len(np.unique(series * (groups.max() + 1) + groups))
        divides_series = pairs > 2 * (series.max() + 1)
        return (
            self._repeating
            if divides_series and self._repeating.column not in self.series
            else None
        )

    @cached_property
    def _timed(self) -> PossibleTime | None:
        if not self.requested.time:
            return self._likeliest_time.column if self.time and self._likeliest_time else None
        name = self.source.table.find(self.requested.time)
        spared = self.named - set(map(self.source.table.find, self.requested.series))
        return possible_time(self.source, name, series_keys(self.source, spared))

    @cached_property
    def _likeliest_time(self) -> FoundTime | None:
        if self.requested.time or "time" in self.turned_off:
            return None
        spared = self.named - set(map(self.source.table.find, self.requested.series))
        return find_time(
            self.source, *plain_rows(self.source, self.requested), self._groups, spared
        )

    @cached_property
    def _repeating(self) -> FoundGroup | None:
        if self.requested.group or "group" in self.turned_off:
            return None
        numbers = {name for name, role in self.given_roles.items() if role == "number"}
        rows, schema = plain_rows(self.source, self.requested)
        return find_group(self.source, rows, schema, self.named | numbers)

    @property
    def _groups(self) -> Index | None:
        if self._repeating:
            return self._repeating.of_row
        return self.source.labelling(self.requested).groups(self.source.table)


def _recur(groups: Index | None, time: PossibleTime) -> bool:
    """Whether the latest rows often share their groups with earlier ones."""
    assert groups is not None
    late = time.times >= np.quantile(time.times, 0.8)
    groups = groups[time.kept]
    return bool(np.isin(groups[late], groups[~late]).mean() > RECURRING)


def with_counts(source: LabelledTable, requested: DataSettings) -> tuple[LabelledTable, list[str]]:
    """Takes a real target for a count if it is one, unless the user has named the task.

    A few whole numbers stay classes. The sentence that it returns then names the flag.
    """
    columns = np.atleast_2d(source.numbers.T)
    whole = ~np.isnan(columns).any(0) if source.targets else slice(None)
    if (
        requested.known_task()
        or source.task == "labels"
        or not all(map(looks_like_counts, columns[:, whole]))
    ):
        return source, []
    if source.classes:
        return source, [f"'{source.target}' looks like a count. If it is one, pass --task count."]
    x = plain_rows(source, requested)[0].x
    if x.size and not all(varies_like_counts(x[whole], y) for y in columns[:, whole]):
        return source, []
    subject = "Each target" if source.targets else f"'{source.target}'"
    return replace(source, task="count"), [
        f"{subject} is taken for a count. To undo that, pass --task regression."
    ]
