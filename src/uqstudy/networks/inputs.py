"""What a network is built for: the shape and type of its rows, and its block of `params.yaml`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.compiler import is_exporting

from uqstudy.errors import UserError
from uqstudy.options import Options


class InputSpec(Options):
    """The shape of one row: (features,), (tokens,), or an image's (channels, height, width)."""

    shape: list[int]
    categories: list[int] = []  # the last columns hold codes; this many levels each
    tokens: bool = False  # whether the network takes integers as they are

    @property
    def numeric(self) -> int:
        """How many of a table's inputs are numbers and not codes."""
        return self.shape[0] - len(self.categories)

    def as_rows(self, x: Tensor | ArrayLike) -> Tensor:
        """Returns a user's `x` as a CPU tensor, or says why its shape does not fit."""
        if is_exporting():
            assert isinstance(x, Tensor)
            return x
        rows = as_tensor(x)
        if list(rows.shape[1:]) != self.shape or not len(rows):
            wanted = ", ".join(map(str, ["rows", *self.shape]))
            raise UserError(f"x should have the shape ({wanted}). It has {tuple(rows.shape)}.")
        return rows

    def cast(self, x: Tensor) -> Tensor:
        """Makes tokens int64, keeps images as bytes, and converts anything else to floats."""
        if self.tokens and x.is_floating_point() and not x.equal(x.round()):
            raise UserError("This network takes integer tokens, and x holds fractions.")
        if self.tokens:
            return x.long()
        return x if x.dtype == torch.uint8 else x.to(torch.get_default_dtype())

    def blank_rows(self, rows: int) -> Tensor:
        return self.cast(torch.zeros(rows, *self.shape))


def as_tensor(values: Any) -> Tensor:
    """Takes a tensor, an array in any memory layout, a pandas object or a list."""
    if isinstance(values, Tensor):
        return values.detach().cpu()
    if isinstance(values, list | tuple):
        return torch.as_tensor(values)
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def check_finite(values: Tensor, name: str) -> None:
    if not values.is_floating_point() or math.isfinite(values.sum()):  # the quick test
        return
    for row in (~values.isfinite()).nonzero()[:1, 0].tolist():  # none if the sum overflowed
        raise UserError(f"{name} has NaN or infinity in row {row}. Fill it in or drop the row.")


def network_input(x: Tensor) -> Tensor:
    """Scales the bytes of images to 0 to 1. Other rows are as `InputSpec.cast` left them."""
    return x.to(torch.get_default_dtype()).div_(255) if x.dtype == torch.uint8 else x


def random_rows(row: Tensor, count: int) -> Tensor:
    """Returns rows like `row` (1, features...) to try a network on. Any codes are 0 or 1."""
    generator = torch.Generator().manual_seed(count)
    values = torch.rand(count, *row.shape[1:], generator=generator)
    return values.to(row.dtype) if row.is_floating_point() else values.round().long()


def rows_per_pass(x: Tensor) -> int:
    """How many rows to predict at once, so that the activations stay in the CPU's cache."""
    return 64 if x.ndim > 3 else 512


class NetworkSpec(Options, ABC):
    kind: str

    @abstractmethod
    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        """A fresh network. Raises `SettingError` if it does not suit these inputs."""

    @property
    def least_weights(self) -> int:
        """A lower bound on the number of weights, known without building them."""
        return 0
