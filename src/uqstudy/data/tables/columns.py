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
    """Standardised. A missing value becomes the mean, with a flag if training rows had any."""

    role: Literal["number"] = "number"
    centre: float
    scale: float
    flag_missing: bool

    @property
    def width(self) -> int:
        return self.inputs(np.zeros(1)).shape[1] + int(self.flag_missing)

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        values = cls.parse(table, name, parse_options)
        present = values[~np.isnan(values)]
        varies = len(present) and present.min() < present.max()
        return cls(
            name=name,
            centre=float(present.mean()) if len(present) else 0.0,
            scale=float(present.std()) if varies else 1.0,
            flag_missing=len(present) < len(values),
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
        return ((values[:, None] - self.centre) / self.scale).clip(-MAX_DISTANCE, MAX_DISTANCE)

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


AnyColumn = Annotated[NumberColumn | DateColumn | CategoryColumn, Field(discriminator="role")]
COLUMNS: dict[str, type[NumberColumn | CategoryColumn]] = {
    "number": NumberColumn,
    "date": DateColumn,
    "category": CategoryColumn,
}
