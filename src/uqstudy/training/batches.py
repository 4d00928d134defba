"""Training rows in memory, cut into batches in a separate order for each member."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import torch
from torch import Tensor

from uqstudy.networks.inputs import as_floats, rows_per_pass

VALUES_GATHERED = 2**19  # at once, for several steps; it fits a processor's cache
Batch = tuple[Tensor, Tensor]  # inputs (members, rows, features...), targets (members, rows, 1)


@dataclass(frozen=True)
class BatchSource:
    """Inputs `x` (sources, views × rows, features...) and targets `y` (rows,).

    A stack's members are divided equally among the sources, in order. There is one source, unless
    the inputs are the features of a trunk that differs between repeats. A view is one version of a
    row: the second, if there is one, is the mirror image.
    """

    x: Tensor
    y: Tensor
    inseparable: ClassVar[bool] = False  # whether a source's members must train together

    def __len__(self) -> int:
        """The number of rows that a member reads in one epoch."""
        return len(self.y)

    @property
    def sources(self) -> int:
        return len(self.x)

    @property
    def views(self) -> int:
        return self.x.shape[1] // len(self.y)

    def of_sources(self, sources: range, device: torch.device) -> Self:
        """Returns only these sources, on the device."""
        return replace(self, x=self.x[sources.start : sources.stop].to(device), y=self.y.to(device))

    def order(self, generator: torch.Generator, epoch: int) -> Tensor:
        """Returns one member's shuffle for an epoch, with each entry as `row + rows * view`.

        A row alternates between its views from epoch to epoch, which trains better than flipping at
        random (Jordan 2024, cifar10-airbench).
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
        """Yields an epoch's batches, in each member's order, after the first `skip`."""
        order = torch.stack(list(orders)).to(self.y.device)
        parts = order.tensor_split(_batch_starts(len(self.y), size)[1:], 1)
        steps = max(1, VALUES_GATHERED // (parts[0].numel() * self.x[0, 0].numel()))
        for start in range(skip, len(parts), steps):
            chosen = parts[start : start + steps]
            index, sizes = torch.cat(chosen, 1), [part.shape[1] for part in chosen]
            x, y = as_floats(self._gather(index)), self.y[index % len(self.y), None]
            yield from zip(x.split(sizes, 1), y.split(sizes, 1), strict=True)

    def in_order(self, members: int, size: int | None = None) -> Iterator[Batch]:
        """Yields every row once, without shuffling or augmentation."""
        rows = len(self.y)
        for run in even_ranges(0, rows, batch_count(rows, size or rows_per_pass(self.x[0]))):
            x = for_each_member(as_floats(self.x[:, run.start : run.stop]), members)
            yield x, self.y[run.start : run.stop, None].expand(members, -1, 1)

    def _gather(self, index: Tensor) -> Tensor:
        sources, rows = self.x.shape[:2]
        starts = rows * torch.arange(sources, device=index.device)[:, None]
        x = self.x.flatten(0, 1).index_select(0, (index.reshape(sources, -1) + starts).flatten())
        return x.unflatten(0, index.shape)


def for_each_member(x: Tensor, members: int) -> Tensor:
    """Repeats each source for its members: (sources, rows, ...) to (members, rows, ...)."""
    return x.unsqueeze(1).expand(len(x), members // len(x), *x.shape[1:]).flatten(0, 1)


def even_ranges(start: int, count: int, parts: int) -> list[range]:
    """Splits `count` integers from `start` into `parts` ranges of nearly equal length."""
    return [range(*ends) for ends in pairwise(start + count * p // parts for p in range(parts + 1))]


def _batch_starts(rows: int, size: int) -> list[int]:
    """Starts batches at multiples of up to 16 rows, at which matrix products are quickest."""
    block = max(1, math.gcd(size, 64) // 4)
    runs = even_ranges(0, math.ceil(rows / block), batch_count(rows, size))
    return [block * run.start for run in runs]


def batch_count(rows: int, size: int) -> int:
    """The number of nearly equal batches. None has a single row, which batch norm refuses."""
    return max(1, min(math.ceil(rows / size), rows // 2))
