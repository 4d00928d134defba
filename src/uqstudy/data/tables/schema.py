"""How a table's columns become network inputs. It is saved with the export."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.encoders.encoder import Encoder
from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions, Role
from uqstudy.data.tables.columns import (
    COLUMNS,
    AnyColumn,
    CategoryColumn,
    DateColumn,
    NumberColumn,
    Status,
    TextColumn,
    Values,
    standardised,
)
from uqstudy.data.tables.dates import infer_date_order
from uqstudy.data.tables.frames import from_frame
from uqstudy.data.tables.numbers import infer_decimal_mark
from uqstudy.data.tables.table import Table, as_text, distinct, is_text
from uqstudy.errors import UserError
from uqstudy.options import Options

VALUES_AT_ONCE = 2**16  # so a long table goes a column at a time, which bounds the memory


class NumberEncoder:
    """Holds each fitted value of the `NumberColumn`s as an array, with an entry for each."""

    def __init__(self, columns: Sequence[AnyColumn], places: Mapping[str, slice]) -> None:
        numbers = {n: own for n, own in enumerate(columns) if type(own) is NumberColumn}
        self.columns = list(numbers.values())
        self.positions = np.array(list(numbers), np.intp)  # among all columns
        self.starts = np.array([places[own.name].start for own in self.columns], np.intp)
        self.flagged = np.array([own.flag_missing for own in self.columns], np.bool_)
        self.empty_status = np.array([[own.empty_status] for own in self.columns], np.int8)
        fitted = [[c.centre, c.scale, c.soft_limit, *c.limits] for c in self.columns]
        self.fitted = np.array(fitted).T[..., None]  # (5, columns, 1)

    def read_into(
        self, x: NDArray[Any], status: NDArray[Any], table: Table, parse_options: ParseOptions
    ) -> None:
        """Fills in these columns of `x` (rows, inputs) and `status` (rows, columns), both zeros."""
        step = max(1, VALUES_AT_ONCE // max(1, len(table)))
        for first in range(0, len(self.columns), step):
            own = slice(first, first + step)
            values = _values(self.columns[own], table, parse_options)
            centre, scale, soft_limit, low, high = self.fitted[:, own]
            z, missing = standardised(values, centre, scale, soft_limit), np.isnan(values)
            found = ((z < low) | (z > high)) * np.int8(Status.FAR_OFF)
            if missing.any():
                z[missing], found = 0, np.where(missing, self.empty_status[own], found)
                flagged = self.flagged[own]
                x.T[self.starts[own][flagged] + 1] = missing[flagged]
            x.T[self.starts[own]], status.T[self.positions[own]] = z, found


def _values(columns: Sequence[NumberColumn], table: Table, parse_options: ParseOptions) -> Values:
    """Returns (columns, rows). Cells that came as numbers need no parsing."""
    pairs = ((column, table[column.name]) for column in columns)
    values = np.array(
        [own.numbers(table, parse_options) if is_text(cells) else cells for own, cells in pairs],
        np.float64,
    )
    if (infinite := np.isinf(values)).any():
        columns[int(infinite.any(1).argmax())].numbers(table, parse_options)  # names the cell
    return values


class Schema(Options):
    kind: Literal["table"] = "table"
    target: str
    classes: list[str] | None
    columns: list[AnyColumn]  # categories last, where the network looks for codes
    identifiers: list[str]
    target_range: list[float | None] | None = None
    separator: str | None  # of the training file
    parse_options: ParseOptions  # of the training file
    file_columns: list[str] = []  # of the training file, in order, for new ones without a header
    encoder: Encoder | None = None  # of the text columns

    @property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.columns if isinstance(column, CategoryColumn)]

    @property
    def time(self) -> NumberColumn | None:
        return next((c for c in self.columns if isinstance(c, NumberColumn) and c.is_time), None)

    @property
    def first_date(self) -> DateColumn | None:
        """The time, if that is a date."""
        return next((c for c in (self.time, *self.columns) if isinstance(c, DateColumn)), None)

    @property
    def category_sizes(self) -> list[int]:
        return [len(column.levels) + 1 for column in self.categories]

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {column.name: column.role for column in self.columns}

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each column's inputs lie in an encoded row."""
        ends = accumulate((column.width for column in self.columns), initial=0)
        return {name: slice(*span) for name, span in zip(self.roles, pairwise(ends), strict=True)}

    def blank(self, rows: int) -> NDArray[np.float32]:
        return np.zeros((rows, self.places[self.columns[-1].name].stop), np.float32)

    def read_frame(self, frame: Any, named: Collection[str] = ()) -> Rows:
        """Encodes a data frame. Text that could be read in two ways is read as in training."""
        table = from_frame(frame, "The data frame", independent_rows=True)
        self.check_columns(table)
        return self.read(table, self.parse_options, named)

    def read(self, table: Table, parse_options: ParseOptions, named: Collection[str] = ()) -> Rows:
        """Encodes the rows, and keeps the cells of any identifiers and `named` columns."""
        x = self.blank(len(table))
        status = np.zeros((len(table), len(self.columns)), np.int8)
        self._numbers.read_into(x, status, table, parse_options)
        for position, column in self._others:
            if isinstance(column, TextColumn):
                assert self.encoder
                read = column.read(table, self.encoder)
            else:
                read = column.read(table, parse_options)
            x[:, self.places[column.name]], status[:, position] = read
        kept = (n for n in (*self.identifiers, *named) if n in table)
        cells = {
            n: as_text(table[n]).astype(object) for n in kept if table.find(n) not in table.repeated
        }
        return Rows.of(x, number=table.lines, status=status, cells=cells)

    def parse_options_for(self, table: Table, given: ParseOptions) -> ParseOptions:
        """Returns the decimal mark and date order to read a new table with.

        What neither the user nor the table settles is taken from the training file, provided that
        the two have the same separator.
        """
        self.check_columns(table)
        own = infer_parse_options(table, self.roles, given)
        if table.separator != self.separator:
            return own
        return ParseOptions(
            decimal=own.decimal or self.parse_options.decimal,
            date_order=own.date_order or self.parse_options.date_order,
        )

    def check_columns(self, table: Table) -> None:
        absent = [column.name for column in self.columns if column.name not in table]
        if absent:
            listing = ", ".join(f"'{name}'" for name in absent[:10])
            raise UserError(
                f"{table.source} lacks {len(absent)} of the model's columns: {listing}. "
                "Add them, with empty cells where a value is unknown." + table.header_advice
            )

    def named_by_position(self, table: Table) -> Table:
        """Names the columns of a file without a header as the training file's, in their order."""
        cells = list(table.columns.values())
        without_target = [name for name in self.file_columns if name != self.target]
        for names in (self.file_columns, without_target):
            if len(names) == len(cells):
                return replace(table, columns=dict(zip(names, cells, strict=True)))
        raise UserError(
            f"{table.source} has {len(cells)} columns. Without a header it needs those of the "
            "training file in their order, with or without the target. Add a header."
        )

    def status(self, x: NDArray[np.float32]) -> NDArray[np.int8]:
        """Returns each cell's `Status` (rows, columns), as far as the encoded rows show it."""
        pairs = zip(self.columns, self.places.values(), strict=True)
        return np.stack([column.status(x[:, place]) for column, place in pairs], 1).astype(np.int8)

    def example(self) -> dict[str, float | str]:
        return {column.name: column.example() for column in self.columns}

    @cached_property
    def _numbers(self) -> NumberEncoder:
        return NumberEncoder(self.columns, self.places)

    @cached_property
    def _others(self) -> list[tuple[int, DateColumn | CategoryColumn | TextColumn]]:
        """The columns that are not plain numbers, with their positions."""
        kinds = DateColumn, CategoryColumn, TextColumn
        return [(n, own) for n, own in enumerate(self.columns) if isinstance(own, kinds)]


def fit_columns(
    train: Table, roles: Mapping[str, Role], parse_options: ParseOptions, encoder: Encoder | None
) -> list[AnyColumn]:
    texts = [TextColumn.fit(n, train, encoder) for n in roles if roles[n] == "text" and encoder]
    used = sorted((n for n in roles if roles[n] in COLUMNS), key=lambda n: roles[n] == "category")
    if not used and not texts:
        raise UserError(
            f"{train.source} has no column to predict from. "
            "Give one the role number, category or date in data.columns. For free text, "
            "pass --encoder auto."
        )
    return [*texts, *(COLUMNS[roles[name]].fit(name, train, parse_options) for name in used)]


def infer_parse_options(
    table: Table, roles: Mapping[str, Role], given: ParseOptions
) -> ParseOptions:
    """Returns what the user gave or, failing that, what any column of the file proves."""
    numbers = (table[name] for name, role in roles.items() if role == "number")
    dates = (distinct(table[name])[0] for name, role in roles.items() if role == "date")
    return ParseOptions(
        encoding=table.encoding,
        decimal=given.decimal or infer_decimal_mark(numbers),
        date_order=given.date_order or next(filter(None, map(infer_date_order, dates)), None),
    )
