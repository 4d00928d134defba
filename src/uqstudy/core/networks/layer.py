"""The base of layers that run alone and stacked from one piece of code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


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
