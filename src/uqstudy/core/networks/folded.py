"""Members that share one network and differ in a few of its layers."""

import torch
from torch import Tensor, nn

from uqstudy.core.networks.layer import Pullback, TracedLayer


class Repeat(TracedLayer):
    """Lays a copy of the rows for each member end to end, which any layer can process."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.members)

    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        def pullback(g: Tensor, further: bool) -> list[Tensor]:
            return [g.unflatten(-1, (self.members, -1)).sum(-2) if further else g]

        return torch.cat([x] * self.members, -1), pullback


class Unfold(nn.Module):
    """Gives a network that holds a `Repeat` its member axis."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        folded: Tensor = self.network(x)
        return folded.unflatten(0, (-1, len(x)))
