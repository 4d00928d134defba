"""The built-in convolutional network."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.networks.inputs import InputSpec, NetworkSpec

BLOCK = r"^[1-9][0-9]{0,3}( pool| stride)?$"


class Cnn(NetworkSpec):
    """A stack of convolutional blocks, then a mean over the image and a dense layer."""

    kind: str = "cnn"
    blocks: list[Annotated[str, BeforeValidator(str), Field(pattern=BLOCK)]] = Field(
        ["24 pool", "48 pool", "96 pool", "96"],
        min_length=1,
        max_length=64,
        description="channels of each, then pool or stride to halve the image",
    )

    @property
    def least_weights(self) -> int:
        widths = (int(block.split()[0]) for block in self.blocks)
        return 9 * sum(before * after for before, after in pairwise(widths))

    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        if len(inputs.shape) != 3:
            raise SettingError("network.kind", "cnn needs images. For a table, use mlp.")
        network = nn.Sequential(Centre())
        channels, size, _ = inputs.shape
        for block in self.blocks:
            width, _, halving = block.partition(" ")
            network.append(_block(channels, int(width), halving))
            channels = int(width)
            size = (size + 1) // 2 if halving == "stride" else size
            size //= 2 if halving == "pool" else 1
        if size < 1:
            problem = f"they pool an image of {inputs.shape[1]} pixels to nothing. Remove a pool."
            raise SettingError("network.blocks", problem)
        return network.extend(nn.Sequential(GlobalMean(), nn.Linear(channels, outputs)))


def _block(before: int, after: int, halving: str) -> nn.Sequential:
    """One convolution.

    Pooling comes before the norm and the activation, which then have a quarter of the work.
    """
    return nn.Sequential(
        ChannelsLast(),
        nn.Conv2d(before, after, 3, 2 if halving == "stride" else 1, padding=1, bias=False),
        nn.MaxPool2d(2) if halving == "pool" else nn.Identity(),
        nn.BatchNorm2d(after),
        nn.ReLU(inplace=True),
    )


class Centre(nn.Module):
    """Maps pixels from 0 to 1 to about zero mean and unit variance."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.5).mul_(4)


class ChannelsLast(nn.Module):
    """Changes to the memory format in which convolutions and pooling are quickest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.to(memory_format=torch.channels_last)


class GlobalMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))
