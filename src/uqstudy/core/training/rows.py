"""Rows as a stack reads them: each member its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

ROWS_PER_PASS = 1024
NUMBERS_GATHERED = 2**19  # at once, for several steps; it fits a processor's cache
Batch = tuple[Tensor, Tensor]  # inputs (members, rows, features...), targets (members, rows, 1)


@dataclass(frozen=True)
class Rows:
    """Inputs (sources, rows, features...) and targets (rows,).

    A stack's members are dealt to the sources in equal runs. There is one source, unless the
    inputs come from a trunk that differs between repeats.
    """

    x: Tensor
    y: Tensor

    def batches(self, order: Tensor, size: int) -> Iterator[Batch]:
        """An epoch in each member's own `order` (members, rows)."""
        parts = order.tensor_split(batch_count(len(self.y), size), 1)
        steps = max(1, NUMBERS_GATHERED // (parts[0].numel() * self.x[0, 0].numel()))
        for start in range(0, len(parts), steps):
            chosen = parts[start : start + steps]
            x, y = self._gather(torch.cat(chosen, 1))
            sizes = [part.shape[1] for part in chosen]
            yield from zip(x.split(sizes, 1), y.split(sizes, 1), strict=True)

    def in_order(self, members: int, size: int = ROWS_PER_PASS) -> Iterator[Batch]:
        parts = batch_count(len(self.y), size)
        for x, y in zip(self.x.tensor_split(parts, 1), self.y.tensor_split(parts), strict=True):
            shared = x.unsqueeze(1).expand(len(x), members // len(x), *x.shape[1:])
            yield shared.flatten(0, 1), y[:, None].expand(members, -1, 1)

    def _gather(self, index: Tensor) -> Batch:
        sources, rows = self.x.shape[:2]
        starts = rows * torch.arange(sources, device=index.device)[:, None]
        x = self.x.flatten(0, 1).index_select(0, (index.reshape(sources, -1) + starts).flatten())
        return x.unflatten(0, index.shape), self.y.take(index).unsqueeze(-1)


def batch_count(rows: int, size: int) -> int:
    """Batches come out nearly equal, and never of one row, which batch norm refuses."""
    return max(1, min(math.ceil(rows / size), rows // 2))
