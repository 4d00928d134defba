"""Reads the user's `DataLoader`: once if its rows stay the same, or else in every epoch."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from uqstudy.errors import UserError
from uqstudy.networks.inputs import as_tensor, check_finite, network_input
from uqstudy.training.batches import Batch, BatchSource, batch_count, for_each_member
from uqstudy.training.context import seeded

MAX_BYTES_IN_MEMORY = 2e9
ROWS_TO_COMPARE = 32
_UNIFORM = (data.SequentialSampler, data.RandomSampler, data.SubsetRandomSampler)


@dataclass(frozen=True)
class LoaderRows:
    """Some items of a loader's data set, which can be read in any order."""

    loader: data.DataLoader[Any]
    items: Tensor  # their indices in the data set, in rising order

    @classmethod
    def of(cls, examples: Any) -> Self | None:
        """Returns None for anything but a loader that batches the items of an indexed data set."""
        if not isinstance(examples, data.DataLoader) or examples.batch_sampler is None:
            return None
        if isinstance(examples.dataset, data.IterableDataset):
            return None
        sampler = _sampler(examples)
        if isinstance(sampler, data.WeightedRandomSampler):
            return cls(examples, sampler.weights.nonzero()[:, 0])
        if isinstance(sampler, data.RandomSampler):
            return cls(examples, torch.arange(len(sampler.data_source)))
        return cls(examples, torch.tensor(list(sampler), dtype=torch.long).unique())

    def __len__(self) -> int:
        return len(self.items)

    def take(self, positions: Tensor) -> Self:
        return replace(self, items=self.items[positions].sort().values)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Batch]:
        """Yields `x` and a flat `y` for each tensor of positions."""
        own = self.loader
        for batch in data.DataLoader(
            own.dataset,
            batch_sampler=[self.items[positions].tolist() for positions in batches],
            collate_fn=own.collate_fn,
            num_workers=own.num_workers if len(batches) > 1 else 0,
            worker_init_fn=own.worker_init_fn,
        ):
            if not isinstance(batch, list | tuple) or len(batch) != 2:
                raise UserError("A DataLoader should yield pairs (x, y).")
            yield as_tensor(batch[0]), as_tensor(batch[1]).flatten()

    def in_order(self) -> Iterator[Batch]:
        return self.read(torch.arange(len(self)).split(self.loader.batch_size or 64))

    def must_be_read_anew(self) -> bool:
        """Whether the rows are too many for memory, are augmented, or are not equally likely."""
        first = [torch.arange(min(ROWS_TO_COMPARE, len(self)))]
        (x, _), (again, _) = next(self.read(first)), next(self.read(first))
        large = x[0].nbytes * len(self) > MAX_BYTES_IN_MEMORY
        changes = x.shape != again.shape or not torch.allclose(x, again, 0, 0, equal_nan=True)
        return large or changes or not isinstance(_sampler(self.loader), _UNIFORM)

    def epoch(self, generator: torch.Generator) -> Tensor:
        """Draws an epoch's positions as the loader's sampler would."""
        sampler = _sampler(self.loader)
        if isinstance(sampler, _UNIFORM):
            return torch.randperm(len(self), generator=generator)
        if isinstance(sampler, data.WeightedRandomSampler):
            weights = sampler.weights[self.items]
            return weights.multinomial(len(self), sampler.replacement, generator=generator)
        drawn = torch.tensor(list(sampler))
        own = torch.searchsorted(self.items, drawn[torch.isin(drawn, self.items)])
        return own[torch.arange(len(self)) % len(own)]


@dataclass(frozen=True)
class LoaderBatches(BatchSource):
    """Reads every batch from the loader, once for all members. `x` and `y` are a small sample."""

    rows: LoaderRows
    encode: Callable[[Tensor, Tensor], Batch]  # casts `x` and standardises `y`
    inseparable: ClassVar[bool] = True
    repeatable: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Tensor) -> "LoaderBatches":
        return replace(self, rows=self.rows.take(positions))

    def order(self, generator: torch.Generator, epoch: int) -> Tensor:
        return self.rows.epoch(generator)

    def batches(self, orders: Sequence[Tensor], size: int, skip: int = 0) -> Iterator[Batch]:
        parts = orders[0].tensor_split(batch_count(len(self), size))
        for batch in self.rows.read(parts[skip:]):
            check_finite(batch[0], "A batch of the DataLoader")
            x, y = (part.to(self.device)[None] for part in self.encode(*batch))
            yield (for_each_member(network_input(x), len(orders)), for_each_member(y, len(orders)))

    def in_order(self, members: int, size: int | None = None) -> Iterator[Batch]:
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return self.batches([order] * members, size or 64)


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """Seeds the generators that an augmentation may draw from, and restores them afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _sampler(loader: data.DataLoader[Any]) -> Any:
    """The loader's sampler of single items, or one epoch of a batch sampler of the user's own."""
    batches: Any = loader.batch_sampler
    if (
        isinstance(batches, data.BatchSampler)
        and type(batches).__iter__ is data.BatchSampler.__iter__
    ):
        return batches.sampler
    return [item for batch in batches for item in batch]
