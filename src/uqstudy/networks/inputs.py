"""The rows that a network takes: their shape, their type and how many go in at once."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.config.options import Options
from uqstudy.errors import UserError


class InputSpec(Options):
    """The shape of one row: (features,), or an image's (channels, height, width)."""

    shape: list[int]
    categories: list[int] = []  # the last columns hold codes; this many levels each

    @property
    def numeric(self) -> int:
        """How many of a table's inputs are numbers and not codes."""
        return self.shape[0] - len(self.categories)

    def as_rows(self, x: Tensor | ArrayLike) -> Tensor:
        """Returns a user's `x` as a CPU tensor, or says why its shape does not fit."""
        rows = torch.as_tensor(x).cpu()
        if list(rows.shape[1:]) != self.shape or not len(rows):
            wanted = ", ".join(map(str, ["rows", *self.shape]))
            raise UserError(f"x should have the shape ({wanted}). It has {tuple(rows.shape)}.")
        return rows


def as_floats(x: Tensor) -> Tensor:
    """Converts a batch to floats. Images are stored as bytes, and are scaled to 0 to 1."""
    floats = x.to(torch.get_default_dtype())
    return floats.div_(255) if x.dtype == torch.uint8 else floats


def rows_per_pass(x: Tensor) -> int:
    """How many rows to predict at once, so that the activations stay in the CPU's cache."""
    return 64 if x.ndim > 3 else 512
