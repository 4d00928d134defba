"""Images that are mirrored and moved as each batch is gathered."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uqstudy.core.training.rows import Rows


@dataclass(frozen=True)
class AugmentedImages(Rows):
    """One source, with no stored views: a view is `mirrored + 2 * move`."""

    flip: bool
    shift: int

    @property
    def views(self) -> int:
        return 1 + self.flip

    def order(self, generator: torch.Generator, epoch: int) -> Tensor:
        order = super().order(generator, epoch)
        moves = torch.randint((2 * self.shift + 1) ** 2, order.shape, generator=generator)
        return order + 2 * len(self.y) * moves

    def _gather(self, index: Tensor) -> Tensor:
        """One lookup does it all. What moves in from outside repeats the edge."""
        rows, view = index.flatten() % len(self.y), index.flatten()[:, None] // len(self.y)
        span, (height, width) = 2 * self.shift + 1, self.x.shape[-2:]
        down, right = view // 2 // span - self.shift, view // 2 % span - self.shift
        ys = (torch.arange(height, device=index.device) + down).clamp(0, height - 1)
        xs = (torch.arange(width, device=index.device) + right).clamp(0, width - 1)
        xs = torch.where(view % 2 == 1, xs.flip(1), xs)
        pixels = self.x[0][rows[:, None, None], :, ys[:, :, None], xs[:, None, :]]
        return pixels.movedim(-1, 1).unflatten(0, index.shape)
