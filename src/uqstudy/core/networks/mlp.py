"""The built-in dense network."""

import math
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.core.networks.layer import Pullback, TracedLayer
from uqstudy.core.networks.network import Inputs, Network
from uqstudy.core.networks.periodic import Periodic
from uqstudy.errors import SettingError

EMBEDDING_WIDTH = 8


class Mlp(Network):
    kind: str = "mlp"
    hidden: list[Annotated[int, Field(ge=1, le=16384)]] = Field(
        [128, 128], max_length=64, description="width of each hidden layer"
    )
    periodic: int = Field(0, ge=0, le=256, description="learned waves of each numeric input")
    activation: Literal["relu", "silu"] = Field("relu", description="relu or silu")
    batch_norm: bool = False
    dropout: float = Field(0.0, ge=0, lt=1, description="during training only")

    @property
    def least_weights(self) -> int:
        return sum(before * after for before, after in pairwise(self.hidden))

    def build(self, inputs: Inputs, outputs: int) -> nn.Sequential:
        network, width = embedded(inputs)
        if len(inputs.shape) > 1:
            network, width = nn.Sequential(nn.Flatten()), math.prod(inputs.shape)
        if self.periodic and len(inputs.shape) > 1:
            raise SettingError("network.periodic", "applies to tables only. Set it to 0.")
        if self.periodic and (numbers := inputs.shape[0] - len(inputs.categories)):
            network.append(Periodic(numbers, self.periodic))
            width += numbers * self.periodic
        for size in self.hidden:
            network.append(nn.Linear(width, size))
            if self.batch_norm:
                network.append(nn.BatchNorm1d(size))
            network.append(nn.ReLU(inplace=True) if self.activation == "relu" else nn.SiLU())
            network.append(nn.Dropout(self.dropout))
            width = size
        return network.append(nn.Linear(width, outputs))


def embedded(inputs: Inputs) -> tuple[nn.Sequential, int]:
    """The start of a network, and the features or channels that it passes on."""
    layers = [CategoryEmbedding(inputs.categories)] if inputs.categories else []
    return nn.Sequential(*layers), inputs.shape[0] + len(inputs.categories) * (EMBEDDING_WIDTH - 1)


class CategoryEmbedding(TracedLayer):
    """Replaces the codes in a row's last columns by learned vectors."""

    starts: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(EMBEDDING_WIDTH, sum(sizes)))
        self.register_buffer("starts", torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None])

    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        columns, rows = self.starts.shape[-2], x.shape[-1]
        plain, codes = x.split([x.shape[-2] - columns, columns], -2)
        places = (codes.long() + self.starts).flatten(-2).unsqueeze(-2)
        places = places.expand(*x.shape[:-2], EMBEDDING_WIDTH, -1)
        vectors = self.table.gather(-1, places).reshape(*x.shape[:-2], -1, rows)

        def pullback(g: Tensor, further: bool) -> list[Tensor]:
            of_plain, of_vectors = g.split([plain.shape[-2], vectors.shape[-2]], -2)
            of_table = torch.zeros_like(self.table)
            of_table.scatter_add_(-1, places, of_vectors.reshape(places.shape))
            return [torch.cat([of_plain, torch.zeros_like(codes)], -2) if further else g, of_table]

        return torch.cat([plain, vectors], -2), pullback
