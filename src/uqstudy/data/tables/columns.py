"""How each kind of column becomes network inputs. All is fitted on training rows."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from uqstudy.data.encoders.encoder import Encoder, Scaling
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.dates import first_year_of, infer_date_order, parse_dates, reads_two_ways
from uqstudy.data.tables.numbers import (
    infer_decimal_mark,
    number,
    parse_numbers,
    unit_of,
    without_unit,
)
from uqstudy.data.tables.table import Cells, Table, as_text, distinct, is_text
from uqstudy.options import Options

MAX_LEVELS = 10_000
USUAL_GAPS = 0.02  # the share of empty training cells from which an empty cell is no surprise
SOFT_LIMIT = 8.0  # in standard deviations
YEAR = 365.25  # days
Values = NDArray[np.float64]
WILD = 50  # in typical distances from the median
MAX_DISTANCE = 1e6  # in standard deviations; keeps a wild value from overflowing the network


class Status(IntEnum):
    """How a cell compares with the training rows."""

    USUAL = 0
    EMPTY = 1  # where training rows had few gaps or none
    FAR_OFF = 2
    RARE_LEVEL = 3
    AMBIGUOUS = 4  # a number that several levels spell, such as 7 for both 7 and 007
    CUT_SHORT = 5  # a text that is longer than its encoder reads


# What a cell of each status has, and what a row's warning says of it.
ODDITIES = {
    Status.EMPTY: ("an empty cell", "is empty, which it seldom or never was in training"),
    Status.FAR_OFF: ("a far-off value", "is far outside the range of the training rows"),
    Status.RARE_LEVEL: (
        "a rare or unseen category",
        "has a category that was rare or unseen in training",
    ),
    Status.AMBIGUOUS: (
        "a number that fits several categories",
        "came as a number that fits several categories, so pass it as text",
    ),
    Status.CUT_SHORT: (
        "a text that is cut short",
        "is longer than the encoder reads, so its end was left out",
    ),
}


class Column(Options, ABC):
    """A kind's `read` returns the inputs (rows, width) and each cell's `Status`.

    Plain numbers have none, because `NumberEncoder` reads all their columns together.
    """

    name: str
    often_empty: bool  # in the training rows

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def example(self) -> float | str: ...

    @abstractmethod
    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Returns as much of each cell's `Status` as its encoded inputs still show."""


class NumberColumn(Column):
    """A standardised number. A missing one becomes the mean, with a flag if training had any.

    Wild values take no part in the mean and standard deviation, so they cannot flatten the others.
    """

    role: Literal["number"] = "number"
    centre: float
    scale: float
    flag_missing: bool
    soft_limit: float  # standardised values beyond it grow only logarithmically
    own_format: ParseOptions = ParseOptions()  # what this column's own training cells proved
    limits: list[float]  # of the first input, beyond which a value is far off
    is_time: bool = False  # the rows' time, along which a `Forecast` extrapolates
    unit: str | None = None  # that the training cells were written with; see `units`

    @property
    def width(self) -> int:
        return self.inputs(np.zeros(1)).shape[1] + int(self.flag_missing)

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        blank = cls(
            name=name,
            often_empty=True,
            centre=0.0,
            scale=1.0,
            flag_missing=True,
            soft_limit=SOFT_LIMIT,
            limits=[-SOFT_LIMIT, SOFT_LIMIT],
            **cls.notation(table[name]),
        )
        values = blank.parse(table, parse_options)
        present = values[~np.isnan(values)]
        usual = present[~dominates_scale(present)]
        varies = len(usual) and usual.min() < usual.max()
        fitted = {
            "often_empty": len(present) <= (1 - USUAL_GAPS) * len(values),
            "centre": float(usual.mean()) if len(usual) else 0.0,
            "scale": _spread(usual) if varies else 1.0,
            "flag_missing": len(present) < len(values),
            "own_format": blank.format_of(table[name]),
        }
        column = blank.model_copy(update=fitted)
        return column.model_copy(update=column.extent(present)) if len(present) else column

    def as_time(self) -> Self:
        """Every new row is later than the training rows, so no limit may bend or flag its time."""
        unbounded = {"soft_limit": MAX_DISTANCE, "limits": [-MAX_DISTANCE, MAX_DISTANCE]}
        return self.model_copy(update=unbounded | {"is_time": True})

    def extent(self, values: Values) -> dict[str, Any]:
        """Returns the fields that follow from the range of the training values."""
        low, high = self.inputs(np.array([values.min(), values.max()]))[:, 0].tolist()
        margin = max(1.0, (high - low) / 4)
        # Rounded outwards, so that the extreme values cannot be read back.
        return {
            "limits": [math.floor(10 * (low - margin)) / 10, math.ceil(10 * (high + margin)) / 10]
        }

    @staticmethod
    def notation(cells: Cells) -> dict[str, Any]:
        """Returns the fields that say how to read the column's cells."""
        return {"unit": unit_of(cells)}

    def parse(self, table: Table, parse_options: ParseOptions) -> Values:
        if self.unit:
            table = table.with_column(self.name, without_unit(table[self.name], self.unit))
        return parse_numbers(table, self.name, parse_options.decimal)

    def format_of(self, cells: Cells) -> ParseOptions:
        """Returns the format that these cells prove."""
        return ParseOptions(decimal=infer_decimal_mark([without_unit(cells, self.unit)]))

    def is_ambiguous(self, cells: Cells) -> bool:
        """Whether some cell depends on the format, in a column whose cells do not prove it."""
        return is_text(cells) and any((np.strings.find(cells, mark) >= 0).any() for mark in ".,")

    def numbers(self, table: Table, parse_options: ParseOptions) -> Values:
        """Parses the column of a table that is to be encoded."""
        if table.independent_rows:
            parse_options = parse_options.model_copy(
                update=self.own_format.model_dump(exclude_defaults=True)
            )
        values = self.parse(table, parse_options)
        if table.independent_rows and parse_options.decimal == "comma":
            # Programs write 1.234 with a decimal point, however the training file was saved.
            plain = self.parse(table, parse_options.model_copy(update={"decimal": "point"}))
            far, still_far = (self.far_off(own, self.inputs(own)) for own in (values, plain))
            values = np.where(far & ~still_far & (np.abs(plain) < np.abs(values)), plain, values)
        return values

    @property
    def empty_status(self) -> Status:
        return Status.USUAL if self.often_empty and self.flag_missing else Status.EMPTY

    def far_off(self, values: Values, inputs: NDArray[Any]) -> NDArray[np.bool_]:
        return (inputs[:, 0] < self.limits[0]) | (inputs[:, 0] > self.limits[1])

    def inputs(self, values: Values) -> Values:
        return standardised(values[:, None], self.centre, self.scale, self.soft_limit)

    def values(self, inputs: Values) -> Values:
        """Undoes `inputs`: returns the values in the column's own units."""
        inside = inputs.clip(-self.soft_limit, self.soft_limit)
        z = inside + np.sign(inputs) * np.expm1(np.abs(inputs - inside))
        return self.centre + self.scale * z

    def example(self) -> float | str:
        return self.centre

    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        far_off = self.far_off(self.values(inputs[:, 0].astype(np.float64)), inputs)
        status = np.where(far_off, Status.FAR_OFF, Status.USUAL)
        if self.flag_missing and not self.often_empty:
            status[inputs[:, -1] == 1] = Status.EMPTY
        return status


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

    @staticmethod
    def notation(cells: Cells) -> dict[str, Any]:
        return {"first_year": first_year_of(cells)}

    def parse(self, table: Table, parse_options: ParseOptions) -> Values:
        return parse_dates(table, self.name, parse_options.date_order, self.first_year)

    def format_of(self, cells: Cells) -> ParseOptions:
        return ParseOptions(date_order=infer_date_order(distinct(cells)[0]))

    def is_ambiguous(self, cells: Cells) -> bool:
        return any(map(reads_two_ways, distinct(cells)[0]))

    def extent(self, values: Values) -> dict[str, Any]:
        gaps = 5 * np.ptp(values) / len(values)  # other rows of the same period reach this far
        first, last = float(values.min() - gaps), float(values.max() + gaps)
        reach = 10 * max(last - first, YEAR)  # a date further away can hardly be meant
        return {"period": [first, last], "plausible": [first - reach, last + reach]}

    def read(self, table: Table, parse_options: ParseOptions) -> tuple[Values, NDArray[Any]]:
        values = self.numbers(table, parse_options)
        missing = np.isnan(values)
        inputs = np.where(missing[:, None], 0.0, self.inputs(values))
        status = np.where(self.far_off(values, inputs), Status.FAR_OFF, Status.USUAL)
        status[missing] = self.empty_status
        return np.column_stack([inputs, missing]) if self.flag_missing else inputs, status

    def inputs(self, values: Values) -> Values:
        angles = 2 * np.pi * (values[:, None] / [YEAR, 7, 1] % 1)
        cycles = np.hstack([np.sin(angles), np.cos(angles)])
        first, last = self.period
        cycles[:, ::3] *= last - first > 0.95 * YEAR
        return np.hstack(
            [super().inputs(values if self.is_time else values.clip(first, last)), cycles]
        )

    def far_off(self, values: Values, inputs: NDArray[Any]) -> NDArray[np.bool_]:
        return (values < self.plausible[0]) | (values > self.plausible[1])

    def example(self) -> str:
        return str(np.datetime64(int(self.centre), "D"))


class CategoryColumn(Column):
    """A code for each level, the empty cell included. Rare and unseen ones share code 0."""

    role: Literal["category"] = "category"
    levels: list[str]

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        counts = Counter(as_text(table[name]).tolist())
        enough = 2 if len(table) < 1000 else 5
        common = sorted((-count, level) for level, count in counts.items() if count >= enough)
        levels = [level for _, level in common[:MAX_LEVELS]]
        return cls(name=name, often_empty=counts[""] >= USUAL_GAPS * len(table), levels=levels)

    def read(self, table: Table, parse_options: ParseOptions) -> tuple[Values, NDArray[Any]]:
        texts, index = distinct(table[self.name])
        alike = [
            self._by_value.get(number(text, "point"), []) if self._by_value else []
            for text in texts
        ]
        codes = [
            self._codes.get(text)
            or self._codes.get(text.casefold())
            or (own[0] if len(own) == 1 else 0)
            for text, own in zip(texts, alike, strict=True)
        ]
        inputs = np.array(codes, dtype=np.float64)[:, None]
        status = self.status(inputs)
        if not is_text(table[self.name]):
            status[[len(own) > 1 for own in alike]] = Status.AMBIGUOUS
        if "" in texts and not self.often_empty:
            status[texts.index("")] = Status.EMPTY
        return inputs[index], status[index]

    def example(self) -> str:
        return self.levels[0] if self.levels else ""

    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        status = np.where(inputs[:, 0] == 0, Status.RARE_LEVEL, Status.USUAL)
        if "" in self._codes and not self.often_empty:
            status[inputs[:, 0] == self._codes[""]] = Status.EMPTY
        return status

    @cached_property
    def _by_value(self) -> dict[float | None, list[int]]:
        """The codes of the levels that spell each number: `pandas.read_csv` turns 007 into 7."""
        codes: dict[float | None, list[int]] = {}
        for code, level in enumerate(self.levels, 1):
            if (value := number(level, "point")) is not None:
                codes.setdefault(value, []).append(code)
        return codes

    @cached_property
    def _codes(self) -> dict[str, int]:
        """Maps each level to its code, in either letter case: Excel turns True to TRUE."""
        exact = {level: code for code, level in enumerate(self.levels, 1)}
        return {level.casefold(): code for level, code in reversed(exact.items())} | exact


class TextColumn(Column):
    """An encoder's scaled features, and last a flag for an empty cell."""

    role: Literal["text"] = "text"
    scaling: Scaling

    @property
    def width(self) -> int:
        return len(self.scaling.centre) + 1

    @classmethod
    def fit(cls, name: str, table: Table, encoder: Encoder) -> Self:
        texts, index = distinct(table[name])
        empty = (as_text(table[name]) == "").mean()
        scaling = Scaling.fit(encoder.embed_texts(texts)[0][index])
        return cls(name=name, often_empty=bool(empty >= USUAL_GAPS), scaling=scaling)

    def read(self, table: Table, encoder: Encoder) -> tuple[NDArray[Any], NDArray[Any]]:
        texts, index = distinct(table[self.name])
        features, cut = encoder.embed_texts(texts)
        empty = np.array([not text for text in texts], np.float32)
        inputs = np.column_stack([self.scaling(features), empty])
        return inputs[index], np.where(cut, Status.CUT_SHORT, self.status(inputs))[index]

    def example(self) -> str:
        return "Some text"

    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return np.where((inputs[:, -1] == 1) & (not self.often_empty), Status.EMPTY, Status.USUAL)


AnyColumn = Annotated[
    NumberColumn | DateColumn | CategoryColumn | TextColumn, Field(discriminator="role")
]
COLUMNS: dict[str, type[NumberColumn | CategoryColumn]] = {
    "number": NumberColumn,
    "date": DateColumn,
    "category": CategoryColumn,
}


def standardised(values: Values, centre: Any, scale: Any, soft_limit: Any) -> Values:
    """Beyond `soft_limit`, the result grows only logarithmically. The arguments broadcast."""
    z: Values = ((values - centre) / scale).clip(-MAX_DISTANCE, MAX_DISTANCE)
    if not (np.abs(z) > soft_limit).any():
        return z
    inside = z.clip(-soft_limit, soft_limit)
    return inside + np.sign(z) * np.log1p(np.abs(z - inside))


def _spread(values: Values) -> float:
    """The standard deviation, unless most values are the same.

    That would make the few others huge, so they then count as if they were half of the column.
    """
    others = float((values != np.median(values)).mean())
    return float(values.std() / math.sqrt(min(1, 2 * others)))


def dominates_scale(values: Values) -> NDArray[np.bool_]:
    """Returns which values lie so far out that they would dominate a standard deviation.

    The typical distance from the median is taken over distinct values. Neither a column that is
    mostly 0 nor a sentinel such as 999999 in many rows can then distort it.
    """
    distances = np.abs(values - np.median(values)) if len(values) else values
    distinct_distances = np.unique(distances[distances > 0])
    if not len(distinct_distances):
        return np.zeros(len(values), np.bool_)
    return distances > WILD * np.quantile(distinct_distances, 0.5, method="lower")
