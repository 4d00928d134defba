"""How each kind of column becomes network inputs. All is fitted on training rows."""

from abc import ABC, abstractmethod
from collections import Counter
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from uqstudy.config.options import Options
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.dates import parse_dates
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.table import Table, as_text, distinct

MAX_LEVELS = 10_000
FAR = 5  # in standard deviations
WILD = 50  # in typical distances from the median; see `wild_values`
SOFT_LIMIT = 8.0  # in standard deviations
MAX_DISTANCE = 1e6  # in standard deviations; keeps a wild value from overflowing the network
Values = NDArray[np.float64]


class Column(Options, ABC):
    name: str

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def encode(self, table: Table, parse_options: ParseOptions) -> Values:
        """Returns this column's network inputs for each row: (rows, width)."""

    @abstractmethod
    def example(self) -> float | str: ...

    @abstractmethod
    def unusual(self, first_input: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Returns which rows are unlike the training rows, from this column's first input."""


class NumberColumn(Column):
    """A standardised number. A missing one becomes the mean, with a flag if training had any.

    Wild values take no part in the mean and standard deviation, so they cannot flatten the others.
    """

    role: Literal["number"] = "number"
    centre: float
    scale: float
    flag_missing: bool
    soft_limit: float | None = None  # standardised values beyond it grow only logarithmically

    @property
    def width(self) -> int:
        return self.inputs(np.zeros(1)).shape[1] + int(self.flag_missing)

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        values = cls.parse(table, name, parse_options)
        present = values[~np.isnan(values)]
        usual = present[~wild_values(present)]
        varies = len(usual) and usual.min() < usual.max()
        return cls(
            name=name,
            centre=float(usual.mean()) if len(usual) else 0.0,
            scale=float(usual.std()) if varies else 1.0,
            flag_missing=len(present) < len(values),
            soft_limit=SOFT_LIMIT,
        )

    @staticmethod
    def parse(table: Table, name: str, parse_options: ParseOptions) -> Values:
        return parse_numbers(table, name, parse_options.decimal)

    def encode(self, table: Table, parse_options: ParseOptions) -> Values:
        values = self.parse(table, self.name, parse_options)
        missing = np.isnan(values)[:, None]
        inputs = np.where(missing, 0.0, self.inputs(values))
        return np.hstack([inputs, missing]) if self.flag_missing else inputs

    def inputs(self, values: Values) -> Values:
        z = ((values[:, None] - self.centre) / self.scale).clip(-MAX_DISTANCE, MAX_DISTANCE)
        if self.soft_limit is None:
            return z
        inside = z.clip(-self.soft_limit, self.soft_limit)
        return inside + np.sign(z) * np.log1p(np.abs(z - inside))

    def values(self, inputs: Values) -> Values:
        """Undoes `inputs`: returns the values in the column's own units."""
        inside = inputs.clip(-(limit := self.soft_limit or np.inf), limit)
        z = inside + np.sign(inputs) * np.expm1(np.abs(inputs - inside))
        return self.centre + self.scale * z

    def example(self) -> float | str:
        return self.centre

    def unusual(self, first_input: NDArray[np.float32]) -> NDArray[np.bool_]:
        return np.abs(first_input) > FAR


class DateColumn(NumberColumn):
    """A date as a standardised number, with sines and cosines of the year, week and day."""

    role: Literal["date"] = "date"  # type: ignore[assignment]

    @staticmethod
    def parse(table: Table, name: str, parse_options: ParseOptions) -> Values:
        return parse_dates(table, name, parse_options.date_order)

    def inputs(self, values: Values) -> Values:
        angles = 2 * np.pi * (values[:, None] / [365.25, 7, 1] % 1)
        return np.hstack([super().inputs(values), np.sin(angles), np.cos(angles)])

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
        return cls(name=name, levels=[level for _, level in common[:MAX_LEVELS]])

    def encode(self, table: Table, parse_options: ParseOptions) -> Values:
        texts, index = distinct(table[self.name])
        codes = [self._codes.get(text) or self._codes.get(text.casefold(), 0) for text in texts]
        return np.array(codes, dtype=np.float64)[index, None]

    def example(self) -> str:
        return self.levels[0] if self.levels else ""

    def unusual(self, first_input: NDArray[np.float32]) -> NDArray[np.bool_]:
        return first_input == 0

    @cached_property
    def _codes(self) -> dict[str, int]:
        """Maps each level to its code, in either letter case: Excel turns True to TRUE."""
        exact = {level: code for code, level in enumerate(self.levels, 1)}
        return {level.casefold(): code for level, code in reversed(exact.items())} | exact


def wild_values(values: Values) -> NDArray[np.bool_]:
    """Returns which values lie so far out that they would dominate a standard deviation.

    The typical distance from the median is taken over distinct values. Neither a column that is
    mostly 0 nor a sentinel such as 999999 in many rows can then distort it.
    """
    distances = np.abs(values - np.median(values)) if len(values) else values
    distinct_distances = np.unique(distances[distances > 0])
    if not len(distinct_distances):
        return np.zeros(len(values), np.bool_)
    return distances > WILD * np.quantile(distinct_distances, 0.5, method="lower")


AnyColumn = Annotated[NumberColumn | DateColumn | CategoryColumn, Field(discriminator="role")]
COLUMNS: dict[str, type[NumberColumn | CategoryColumn]] = {
    "number": NumberColumn,
    "date": DateColumn,
    "category": CategoryColumn,
}
