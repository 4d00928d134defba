"""The built-in dense network."""

import math
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.periodic import Periodic
from uqstudy.networks.spec import NetworkSpec
from uqstudy.networks.stackable import MemberRng, StackableLayer

EMBEDDING_WIDTH = 8


class Mlp(NetworkSpec):
    kind: str = "mlp"
    hidden: list[Annotated[int, Field(ge=1, le=16384)]] = Field(
        [128, 128], max_length=64, description="width of each hidden layer"
    )
    periodic: int = Field(
        0, ge=0, le=256, description="learned sine features of each numeric input"
    )
    activation: Literal["relu", "silu"] = Field("relu", description="relu or silu")
    batch_norm: bool = False
    dropout: float = Field(0.0, ge=0, lt=1, description="during training only")

    @property
    def least_weights(self) -> int:
        return sum(before * after for before, after in pairwise(self.hidden))

    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        network, width = embedding_layers(inputs)
        if len(inputs.shape) > 1:
            network, width = nn.Sequential(nn.Flatten()), math.prod(inputs.shape)
        if self.periodic and len(inputs.shape) > 1:
            raise SettingError("network.periodic", "applies to tables only. Set it to 0.")
        if self.periodic and (numeric_inputs := inputs.numeric):
            network.append(Periodic(numeric_inputs, self.periodic))
            width += numeric_inputs * self.periodic
        for size in self.hidden:
            network.append(nn.Linear(width, size))
            if self.batch_norm:
                network.append(nn.BatchNorm1d(size))
            network.append(nn.ReLU(inplace=True) if self.activation == "relu" else nn.SiLU())
            network.append(nn.Dropout(self.dropout))
            width = size
        return network.append(nn.Linear(width, outputs))


def embedding_layers(inputs: InputSpec) -> tuple[nn.Sequential, int]:
    """Returns the layers that embed any categories, and the width of their output."""
    layers = [CategoryEmbedding(inputs.categories)] if inputs.categories else []
    return nn.Sequential(*layers), inputs.shape[0] + len(inputs.categories) * (EMBEDDING_WIDTH - 1)


class CategoryEmbedding(StackableLayer):
    """Replaces the codes in a row's last columns by learned vectors."""

    starts: Tensor  # where each column's levels begin in `table`

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(EMBEDDING_WIDTH, sum(sizes)))
        self.register_buffer("starts", torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None])

    def forward_rows_last(self, x: Tensor, rng: MemberRng) -> Tensor:
        return self.look_up(x)[0]

    def look_up(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the output, and the index into `table` that was gathered for it."""
        columns, rows = self.starts.shape[-2], x.shape[-1]
        numeric, codes = x.split([x.shape[-2] - columns, columns], -2)
        index = (codes.long() + self.starts).flatten(-2).unsqueeze(-2)
        index = index.expand(*x.shape[:-2], EMBEDDING_WIDTH, -1)
        vectors = self.table.gather(-1, index).reshape(*x.shape[:-2], -1, rows)
        return torch.cat([numeric, vectors], -2), index
