"""The saved way from a table's columns to network inputs."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.settings import Role, Spelling
from uqstudy.data.tables.columns import COLUMNS, AnyColumn, CategoryColumn
from uqstudy.data.tables.dates import order_shown_by
from uqstudy.data.tables.numbers import mark_shown_by
from uqstudy.data.tables.reading import from_frame
from uqstudy.data.tables.table import Table, as_text, distinct
from uqstudy.errors import UserError
from uqstudy.options import Options


class Schema(Options):
    kind: Literal["table"] = "table"
    target: str
    classes: list[str] | None
    columns: list[AnyColumn]  # categories last, where the network looks for codes
    identifiers: list[str]
    separator: str | None  # of the training file
    spelling: Spelling  # likewise

    @property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.columns if isinstance(column, CategoryColumn)]

    @property
    def category_sizes(self) -> list[int]:
        return [len(column.levels) + 1 for column in self.categories]

    @property
    def roles(self) -> dict[str, Role]:
        return {column.name: column.role for column in self.columns}

    @property
    def places(self) -> dict[str, slice]:
        """Where each column's inputs lie in an encoded row."""
        ends = accumulate((column.width for column in self.columns), initial=0)
        return {name: slice(*span) for name, span in zip(self.roles, pairwise(ends), strict=True)}

    @property
    def names(self) -> list[str]:
        return [*self.roles, *self.identifiers]

    def read_frame(self, frame: Any) -> tuple[dict[str, Any], NDArray[np.float32]]:
        table = from_frame(frame, "The data frame")
        return self.identify(table), self.encode(table, self.spelling_of(table, Spelling()))

    def identify(self, table: Table) -> dict[str, Any]:
        return {n: as_text(table[n]).astype(object) for n in self.identifiers if n in table}

    def spelling_of(self, table: Table, given: Spelling) -> Spelling:
        """For a new file. What it leaves open is as in training, if it is separated alike."""
        absent = [column.name for column in self.columns if column.name not in table]
        if absent:
            listing = ", ".join(f"'{name}'" for name in absent[:10])
            raise UserError(
                f"{table.source} lacks {len(absent)} of the model's columns: {listing}. "
                "Add them, with empty cells where a value is unknown."
            )
        own = spelling_shown_by(table, self.roles, given)
        if table.separator != self.separator:
            return own
        return Spelling(
            decimal=own.decimal or self.spelling.decimal,
            date_order=own.date_order or self.spelling.date_order,
        )

    def encode(self, table: Table, spelling: Spelling) -> NDArray[np.float32]:
        inputs = [column.encode(table, spelling).astype(np.float32) for column in self.columns]
        return np.hstack(inputs)

    def unusual(self, x: NDArray[np.float32]) -> NDArray[np.bool_]:
        """(rows, columns): where encoded rows have a far-off number, or a rare or unseen level."""
        firsts = (x[:, place.start] for place in self.places.values())
        return np.stack([c.unusual(own) for c, own in zip(self.columns, firsts, strict=True)], 1)

    def example(self) -> dict[str, float | str]:
        return {column.name: column.example() for column in self.columns}


def fit_columns(train: Table, roles: Mapping[str, Role], spelling: Spelling) -> list[AnyColumn]:
    used = sorted((n for n in roles if roles[n] in COLUMNS), key=lambda n: roles[n] == "category")
    if not used:
        raise UserError(
            f"{train.source} has no column to predict from. "
            "Give one the role number, category or date in data.columns."
        )
    return [COLUMNS[roles[name]].fit(name, train, spelling) for name in used]


def spelling_shown_by(table: Table, roles: Mapping[str, Role], given: Spelling) -> Spelling:
    """What the user said or, failing that, what any column of the file proves."""
    numbers = (table[name] for name, role in roles.items() if role == "number")
    dates = (distinct(table[name])[0] for name, role in roles.items() if role == "date")
    return Spelling(
        encoding=table.encoding,
        decimal=given.decimal or mark_shown_by(numbers),
        date_order=given.date_order or next(filter(None, map(order_shown_by, dates)), None),
    )
