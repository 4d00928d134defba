"""What every kind of column provides, and how a cell compares with the training rows."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.options import Options

USUAL_GAPS = 0.02  # the share of empty training cells from which an empty cell is no surprise
Values = NDArray[np.float64]


class Status(IntEnum):
    """How a cell compares with the training rows."""

    USUAL = 0
    EMPTY = 1  # where training rows had few gaps or none
    FAR_OFF = 2
    RARE_LEVEL = 3
    AMBIGUOUS = 4  # a number that several levels spell, such as 7 for both 7 and 007
    CUT_SHORT = 5  # a text that is longer than its encoder reads
    UNREADABLE = 6  # a text of which the encoder's vocabulary lacks a large part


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
    Status.UNREADABLE: (
        "a text that the encoder cannot read",
        "has many characters that the encoder does not know",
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
