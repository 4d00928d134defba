"""Columns of dates."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.arrays import namespace, side_by_side
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns.column import Status, Values
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.dates import (
    SECONDS_PER_DAY,
    first_year_of,
    has_year_last,
    infer_date_order,
    parse_dates,
    reads_two_ways,
)
from uqstudy.data.tables.table import Cells, Table, distinct

YEAR = 365.25  # days
CYCLES, LEAST_TURN = np.array([YEAR, 7, 1]), 0.05  # in days, and in radians


class DateColumn(NumberColumn):
    """A date as a standardised number, with sines and cosines of the year, week and day.

    Every row that the model scores later lies after the training rows, and a network extrapolates
    such a trend without limit. So dates outside `period` count as its nearer end. For the same
    reason, the year's cycle is left out unless training has seen all of it.
    """

    role: Literal["date"] = "date"  # type: ignore[assignment]
    period: list[float] = [0, 0]  # in days since 1970
    plausible: list[float] = [0, 0]  # likewise; a date outside is far off
    first_year: int | None = None  # of the hundred in which years of two digits fall
    whole_days: bool = False  # whether training had one time of day, so that no other counts
    year_first: bool = False  # whether no training date had its year last
    # Whether the year, the week and the day are used. One that training never saw turn is not.
    cycles: list[bool] = [True, True, True]

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        column = super().fit(name, table, parse_options)
        return column.model_copy(update={"year_first": not has_year_last(distinct(table[name])[0])})

    @staticmethod
    def notation(table: Table, name: str, parse_options: ParseOptions) -> dict[str, Any]:
        first_year = first_year_of(table[name], parse_options.date_order)
        clock = parse_dates(table, name, parse_options.date_order, first_year, zoned=False)
        seconds = (clock[~np.isnan(clock)] % 1 * SECONDS_PER_DAY).round()
        return {"first_year": first_year, "whole_days": len(np.unique(seconds)) <= 1}

    def trained_format(self, cells: Cells, parse_options: ParseOptions) -> ParseOptions:
        given = parse_options.date_order == "ymd"
        return ParseOptions(date_order="ymd") if given else self.format_of(cells)

    def parse(self, table: Table, parse_options: ParseOptions) -> Values:
        order, zoned = parse_options.date_order, not self.whole_days
        days = parse_dates(
            table, self.name, order, self.first_year, zoned=zoned, year_first_before=self.year_first
        )
        return days if zoned else np.floor(days)

    def format_of(self, cells: Cells) -> ParseOptions:
        unsure = self.year_first or self.own_format.date_order == "ymd"
        return ParseOptions(date_order=infer_date_order(distinct(cells)[0], unsure))

    def is_ambiguous(self, cells: Cells) -> bool:
        return any(map(reads_two_ways, distinct(cells)[0]))

    def extent(self, values: Values) -> dict[str, Any]:
        gaps = 5 * np.ptp(values) / len(values)  # other rows of the same period reach this far
        first, last = float(values.min() - gaps), float(values.max() + gaps)
        reach = 10 * max(last - first, YEAR)  # a date further away can hardly be meant
        places = np.exp(2j * np.pi * values[:, None] / CYCLES)  # on each cycle's circle
        turns = np.abs(places - places[0]).max(0) > LEAST_TURN
        return {
            "period": [first, last],
            "plausible": [first - reach, last + reach],
            "cycles": turns.tolist(),
        }

    def read(self, table: Table, parse_options: ParseOptions) -> tuple[Values, NDArray[Any]]:
        return self.encode(self.numbers(table, parse_options))

    def encode(self, days: Any) -> tuple[Any, Any]:
        """Returns the inputs (rows, width) and each cell's `Status`."""
        xp = namespace(days)
        missing, values = xp.isnan(days), xp.floor(days) if self.whole_days else days
        inputs = xp.where(missing[:, None], 0.0, self.inputs(values))
        status = xp.where(
            missing, int(self.empty_status), self.far_off(values, inputs) * int(Status.FAR_OFF)
        )
        flag = [missing[:, None]] * self.flag_missing
        return side_by_side([inputs, *flag]), status

    def inputs(self, values: Any) -> Any:
        xp, (first, last) = namespace(values), self.period
        turns = values[:, None] / xp.asarray(CYCLES)
        angles = (turns - xp.floor(turns)) * xp.asarray(np.full(1, 2 * np.pi))
        used = np.array(self.cycles) & [last - first > 0.95 * YEAR, True, True]
        cycles = (wave(angles) * xp.asarray(used) for wave in (xp.sin, xp.cos))
        own = super().inputs(values if self.is_time else values.clip(first, last))
        return side_by_side([own, *cycles])

    def far_off(self, values: Values, inputs: NDArray[Any]) -> NDArray[np.bool_]:
        return (values < self.plausible[0]) | (values > self.plausible[1])

    def example(self) -> str:
        return str(np.datetime64(int(self.centre), "D"))
