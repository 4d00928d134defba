"""Layers for members that share one network, as in BatchEnsemble and MC dropout.

The batch is repeated once for each member, so that ordinary layers process all members at once.
"""

import torch
from torch import Tensor, nn

from uqstudy.networks.stackable import MemberRng, StackableLayer


class RepeatRows(StackableLayer):
    """Maps (rows, ...) to (members × rows, ...), one member's copy after another."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] * self.members)

    def forward_rows_last(self, x: Tensor, rng: MemberRng) -> Tensor:
        return torch.cat([x] * self.members, -1)


class SplitMembers(nn.Module):
    """Wraps a network with a `RepeatRows`, and reshapes its output to (members, rows, ...)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        folded: Tensor = self.network(x)
        return folded.unflatten(0, (-1, len(x)))
