"""Members that share one network and differ in a few of its layers."""

import torch
from torch import Tensor, nn

from uqstudy.core.networks.layer import Noise, StackableLayer


class Repeat(StackableLayer):
    """Lays a copy of the rows for each member end to end, which any layer can process."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.members)

    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        return torch.cat([x] * self.members, -1)


class Unfold(nn.Module):
    """Gives a network that holds a `Repeat` its member axis."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        folded: Tensor = self.network(x)
        return folded.unflatten(0, (-1, len(x)))
