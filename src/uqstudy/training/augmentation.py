"""Images that are mirrored and moved as each batch is gathered."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uqstudy.training.batches import BatchSource


@dataclass(frozen=True)
class AugmentedImages(BatchSource):
    """Images that are mirrored and shifted when read, so that no copy is stored.

    A view is numbered `mirrored + 2 * move`, where `move` counts the (2 shift + 1)² possible
    offsets.
    """

    flip: bool
    shift: int

    @property
    def views(self) -> int:
        return 1 + self.flip

    def order(self, generator: torch.Generator, epoch: int) -> Tensor:
        order = super().order(generator, epoch)
        moves = torch.randint((2 * self.shift + 1) ** 2, order.shape, generator=generator)
        return order + 2 * len(self) * moves

    def _inputs(self, rows: Tensor, views: Tensor) -> Tensor:
        """Mirrors and shifts in one indexing operation, padding with edge pixels."""
        view = views.reshape(-1, 1)
        span, (height, width) = 2 * self.shift + 1, self.x.shape[-2:]
        down, right = view // 2 // span - self.shift, view // 2 % span - self.shift
        ys = (torch.arange(height, device=rows.device) + down).clamp(0, height - 1)
        xs = (torch.arange(width, device=rows.device) + right).clamp(0, width - 1)
        xs = torch.where(view % 2 == 1, xs.flip(1), xs)
        pixels = self.x[0][rows.reshape(-1, 1, 1), :, ys[:, :, None], xs[:, None, :]]
        return pixels.movedim(-1, 1).unflatten(0, rows.shape)
