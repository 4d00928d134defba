"""What every kind of network provides."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from uqstudy.options import Options


class Inputs(Options):
    """What one row looks like: (features,), or an image's (channels, height, width)."""

    shape: list[int]
    categories: list[int] = []  # the last columns hold codes; this many values each


class Network(Options, ABC):
    kind: str

    @abstractmethod
    def build(self, inputs: Inputs, outputs: int) -> nn.Sequential:
        """A fresh network. Raises `SettingError` if it does not suit these inputs."""

    @property
    def least_weights(self) -> int:
        """Known without building it, which a vast network would not survive."""
        return 0


def as_floats(x: Tensor) -> Tensor:
    """Images are kept as bytes until the last moment, and networks see them from 0 to 1."""
    floats = x.to(torch.get_default_dtype())
    return floats.div_(255) if x.dtype == torch.uint8 else floats


def rows_per_pass(x: Tensor) -> int:
    """How many of these rows to predict at once. An image's activations outgrow the cache soon."""
    return 64 if x.ndim > 3 else 512
