"""The base of layers that run alone and stacked from one piece of code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# From the gradient of a layer's result, which it may overwrite, to that of its input and then
# those of its parameters. The input's is right only if the flag asks for it.
Pullback = Callable[[Tensor, bool], list[Tensor]]


@dataclass(frozen=True)
class Noise:
    """Random numbers from one generator per member, so that stacking changes no draw."""

    generators: Sequence[torch.Generator] = ()

    def like(self, x: Tensor, draw: Callable[..., Tensor]) -> Tensor:
        if not self.generators:
            return draw(x.shape, dtype=x.dtype, device=x.device)
        draws = [draw(x.shape[1:], dtype=x.dtype, generator=g) for g in self.generators]
        return torch.stack(draws).to(x.device)


class StackableLayer(nn.Module, ABC):
    @abstractmethod
    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        """(..., inputs, rows) -> (..., outputs, rows), where the weights lead with `...` too."""

    def forward(self, x: Tensor) -> Tensor:
        flat = self.rows_last(x.flatten(0, -2).mT, Noise()).mT
        return flat.unflatten(0, x.shape[:-1])


class TracedLayer(StackableLayer):
    """A layer whose gradients are written out, which is quicker than autograd."""

    @abstractmethod
    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """As `rows_last`, with the way back."""

    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        return self.trace(x)[0]
