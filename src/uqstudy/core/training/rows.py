"""Rows as a stack reads them: each member its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import torch
from torch import Tensor

from uqstudy.core.networks.network import as_floats, rows_per_pass

NUMBERS_GATHERED = 2**19  # at once, for several steps; it fits a processor's cache
Batch = tuple[Tensor, Tensor]  # inputs (members, rows, features...), targets (members, rows, 1)


@dataclass(frozen=True)
class Rows:
    """Inputs (sources, views × rows, features...) and targets (rows,).

    A stack's members are dealt to the sources in equal runs. There is one source, unless the
    inputs come from a trunk that differs between repeats. A second view is the mirror image.
    """

    x: Tensor
    y: Tensor
    inseparable: ClassVar[bool] = False  # whether a source's members must train together

    @property
    def sources(self) -> int:
        return len(self.x)

    @property
    def views(self) -> int:
        return self.x.shape[1] // len(self.y)

    def of_sources(self, sources: range, device: torch.device) -> Self:
        return replace(self, x=self.x[sources.start : sources.stop].to(device), y=self.y.to(device))

    def order(self, generator: torch.Generator, epoch: int) -> Tensor:
        """A member's next shuffle, as `row + rows * view`.

        A row's views take turns, which wastes none on a repeat (Jordan 2024, cifar10-airbench).
        """
        rows = len(self.y)
        if self.views == 1:
            return torch.randperm(rows, generator=generator)
        # Each row's first view is the generator's first draw, which later epochs draw again.
        anew = torch.Generator().manual_seed(generator.initial_seed()) if epoch else generator
        first = torch.randint(2, (rows,), generator=anew)
        order = torch.randperm(rows, generator=generator)
        return order + rows * ((first[order] + epoch) % 2)

    def batches(self, orders: Sequence[Tensor], size: int, skip: int = 0) -> Iterator[Batch]:
        """An epoch in each member's own order, without its first `skip` batches."""
        order = torch.stack(list(orders)).to(self.y.device)
        parts = order.tensor_split(_batch_starts(len(self.y), size)[1:], 1)
        steps = max(1, NUMBERS_GATHERED // (parts[0].numel() * self.x[0, 0].numel()))
        for start in range(skip, len(parts), steps):
            chosen = parts[start : start + steps]
            index, sizes = torch.cat(chosen, 1), [part.shape[1] for part in chosen]
            x, y = as_floats(self._gather(index)), self.y[index % len(self.y), None]
            yield from zip(x.split(sizes, 1), y.split(sizes, 1), strict=True)

    def in_order(self, members: int, size: int | None = None) -> Iterator[Batch]:
        """Every row once, as it is."""
        rows = len(self.y)
        for run in even_runs(0, rows, batch_count(rows, size or rows_per_pass(self.x[0]))):
            x = for_each_member(as_floats(self.x[:, run.start : run.stop]), members)
            yield x, self.y[run.start : run.stop, None].expand(members, -1, 1)

    def _gather(self, index: Tensor) -> Tensor:
        sources, rows = self.x.shape[:2]
        starts = rows * torch.arange(sources, device=index.device)[:, None]
        x = self.x.flatten(0, 1).index_select(0, (index.reshape(sources, -1) + starts).flatten())
        return x.unflatten(0, index.shape)


def for_each_member(x: Tensor, members: int) -> Tensor:
    """(sources, rows, features...) -> (members, rows, features...)."""
    return x.unsqueeze(1).expand(len(x), members // len(x), *x.shape[1:]).flatten(0, 1)


def even_runs(start: int, count: int, parts: int) -> list[range]:
    return [range(*ends) for ends in pairwise(start + count * p // parts for p in range(parts + 1))]


def _batch_starts(rows: int, size: int) -> list[int]:
    """At whole blocks of up to 16 rows: a product with 127 rows takes longer than one with 128."""
    block = max(1, math.gcd(size, 64) // 4)
    runs = even_runs(0, math.ceil(rows / block), batch_count(rows, size))
    return [block * run.start for run in runs]


def batch_count(rows: int, size: int) -> int:
    """Batches come out nearly equal, and never of one row, which batch norm refuses."""
    return max(1, min(math.ceil(rows / size), rows // 2))
