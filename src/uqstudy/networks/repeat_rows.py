"""Layers for members that share one network, as in BatchEnsemble and MC dropout.

The batch is repeated once for each member, so that ordinary layers process all members at once.
"""

import torch
from torch import Tensor, nn

from uqstudy.errors import SettingError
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


@torch.no_grad()
def check_repeated_rows(members: SplitMembers, row: Tensor, kind: str) -> None:
    """Refuses a network that cannot run with each member's copy of the rows in one batch."""
    try:
        members.eval()(torch.cat([row] * 3))
    except RuntimeError:
        raise SettingError(
            "kind",
            f"{kind} runs all members in one batch, which fails in this network. If it merges "
            "the rows with another axis, keep the two apart. Otherwise choose another method.",
        ) from None
