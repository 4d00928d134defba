"""The base class of layers that can run for all members of a `Stack` at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class MemberRng:
    """One random generator for each member, so that a member's draws do not depend on the others.

    Without generators, draws come from torch's global one.
    """

    generators: Sequence[torch.Generator] = ()

    def like(self, x: Tensor, draw: Callable[..., Tensor]) -> Tensor:
        """Calls `draw`, such as `torch.rand`, for a tensor shaped like `x` (members, ...)."""
        if not self.generators:
            return draw(x.shape, dtype=x.dtype, device=x.device)
        draws = [draw(x.shape[1:], dtype=x.dtype, generator=g) for g in self.generators]
        return torch.stack(draws).to(x.device)


class StackableLayer(nn.Module, ABC):
    """A layer with one implementation that serves a single network and a stack of them."""

    @abstractmethod
    def forward_rows_last(self, x: Tensor, rng: MemberRng) -> Tensor:
        """Maps (inputs, rows) to (outputs, rows).

        In a stack, `x`, the result and every weight have a leading member axis as well.
        """

    def forward(self, x: Tensor) -> Tensor:
        flat = self.forward_rows_last(x.flatten(0, -2).mT, MemberRng()).mT
        return flat.unflatten(0, x.shape[:-1])
