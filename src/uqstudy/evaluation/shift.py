"""Test rows made less and less like the training rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uqstudy.data.prepared import Prepared

LEVELS = (0.0, 0.25, 0.5, 1.0, 2.0)  # the last makes the rows that count as unfamiliar
MAX_ROWS = 2000


@dataclass(frozen=True)
class Shifted:
    inputs: list[Tensor]  # for each level
    y: Tensor


def shift(data: Prepared, seed: int) -> Shifted:
    """Adds noise of `level` sds to numbers, and redraws a share `level / 2` of the codes."""
    random = torch.Generator().manual_seed(seed)
    test, sizes = data.parts["test"], torch.tensor(data.schema.category_sizes)
    rows = torch.randperm(len(test.y), generator=random)[:MAX_ROWS]
    x = torch.from_numpy(test.x)[rows]
    numbers, codes = x.tensor_split([x.shape[1] - len(sizes)], 1)
    noise = torch.randn(numbers.shape, generator=random)
    luck, place = torch.rand(2, *codes.shape, generator=random)
    redrawn = (place * sizes).floor()
    inputs = [
        torch.cat([numbers + level * noise, torch.where(luck < level / 2, redrawn, codes)], 1)
        for level in LEVELS
    ]
    return Shifted(inputs, torch.from_numpy(test.y)[rows])
