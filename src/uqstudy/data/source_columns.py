"""Columns of the user's table as they were written, to break results down by.

They are read from the table again when they are needed. If `prepare` stored them, naming another
one in `evaluation` would change the prepared data, and DVC would train everything again.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import suggest
from uqstudy.data.prepared import Part
from uqstudy.data.preparing import parse_times, read_other, read_source
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.table import Table, as_text
from uqstudy.errors import SettingError, UserError


@dataclass(frozen=True)
class Ordered:
    """A column of numbers or dates."""

    values: NDArray[np.float64]
    dates: bool

    def written(self, value: float) -> str:
        return str(np.datetime64(int(value // 1), "D")) if self.dates else f"{value:.6g}"

    def span(self, rows: Any = slice(None)) -> str:
        first, last = (self.written(end(self.values[rows])) for end in (np.min, np.max))
        return first if first == last else f"{first} to {last}"


class SourceColumns:
    def __init__(self, settings: DataSettings) -> None:
        source = read_source(settings)
        self.table = self.test_table = source.table
        self.target, self.parse_options = source.target, source.parse_options
        if settings.test_path:
            self.test_table = read_other(Path(settings.test_path), source.roles, settings)

    def check(self, key: str, name: str) -> None:
        for table in (self.table, self.test_table):
            if name not in table:
                problem = f"{table.source} has no column '{name}'. {suggest(name, table.columns)}"
                raise SettingError(key, problem)

    def is_target(self, name: str) -> bool:
        return self.table.find(name) == self.target

    def texts(self, name: str, part_name: str, part: Part) -> NDArray[Any]:
        return as_text(self._rows(name, part_name, part)[name]).astype(object)

    def ordered(self, name: str, part_name: str, part: Part) -> Ordered | None:
        """Returns None for a column that holds neither numbers nor dates."""
        try:
            return Ordered(
                *parse_times(self._rows(name, part_name, part), name, self.parse_options)
            )
        except UserError:  # some cells are words
            return None

    def _rows(self, name: str, part_name: str, part: Part) -> Table:
        table = self.test_table if part_name == "test" else self.table
        column = replace(table, columns={name: table[name]})
        return column.take(np.searchsorted(table.lines, part.row))
