"""Corrupts test rows at several levels, to measure how models behave under distribution shift."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqstudy.data.images.corruptions import LEVELS, corrupted
from uqstudy.data.prepared import Prepared
from uqstudy.data.tables.schema import Schema

MAX_ROWS, MAX_IMAGES = 2000, 1000
NOISE_LEVELS = (0.25, 0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Shifted:
    x: Tensor
    y: Tensor
    series: dict[str, dict[float, Tensor]]  # by kind and level; the last counts as unfamiliar
    shuffled: Tensor | None  # a table's rows with each column in an order of its own


def shift(data: Prepared, seed: int) -> Shifted:
    random, test = torch.Generator().manual_seed(seed), data.parts["test"]
    if data.originals and data.corrupted is not None:  # done before the encoder
        own, copies = test.take(np.array(data.originals.corrupted_rows)), iter(data.corrupted)
        by_kind = {k: {level: torch.tensor(next(copies)) for level in LEVELS[k]} for k in LEVELS}
        return Shifted(torch.tensor(own.x), torch.tensor(own.y), by_kind, None)
    images = test.x.ndim == 4
    rows = torch.randperm(len(test.y), generator=random)[: MAX_IMAGES if images else MAX_ROWS]
    x, sizes = torch.from_numpy(test.x)[rows], torch.tensor(data.schema.category_sizes)
    series = corrupted(x, random) if images else {"noise": _noisy(x, sizes, random)}
    shuffled = None
    if isinstance(data.schema, Schema) and len(data.schema.columns) > 1:
        columns = (x[:, place] for place in data.schema.places.values())
        shuffled = torch.cat([own[torch.randperm(len(x), generator=random)] for own in columns], 1)
    return Shifted(x, torch.from_numpy(test.y)[rows], series, shuffled)


def _noisy(x: Tensor, sizes: Tensor, random: torch.Generator) -> dict[float, Tensor]:
    """Adds noise of `level` sds to numbers, and redraws a share `level / 2` of the codes."""
    numbers, codes = x.tensor_split([x.shape[1] - len(sizes)], 1)
    noise = torch.randn(numbers.shape, generator=random)
    luck, place = torch.rand(2, *codes.shape, generator=random)
    redrawn = (place * sizes).floor()
    return {
        level: torch.cat([numbers + level * noise, codes.where(luck >= level / 2, redrawn)], 1)
        for level in NOISE_LEVELS
    }
