"""Corrupts test rows at several levels, to measure how models behave under distribution shift."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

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
    images = test.x.ndim == 4
    rows = torch.randperm(len(test.y), generator=random)[: MAX_IMAGES if images else MAX_ROWS]
    x, sizes = torch.from_numpy(test.x)[rows], torch.tensor(data.schema.category_sizes)
    series = _corrupted(x, random) if images else {"noise": _noisy(x, sizes, random)}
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


def _corrupted(pixels: Tensor, random: torch.Generator) -> dict[str, dict[float, Tensor]]:
    x = pixels.float()
    noise = x.std() * torch.randn(x.shape, generator=random)
    kinds: dict[str, tuple[tuple[float, ...], Callable[[float], Tensor]]] = {
        "noise": ((0.25, 0.5, 1.0), lambda sds: x + sds * noise),
        "blur": ((2.0, 4.0, 8.0), lambda percent: blur(x, percent / 100 * x.shape[-1])),
        "rotation": ((15.0, 30.0, 60.0), lambda degrees: rotate(x, degrees)),
    }
    return {
        kind: {level: corrupt(level).round().clamp(0, 255).byte() for level in levels}
        for kind, (levels, corrupt) in kinds.items()
    }


def blur(x: Tensor, sd: float) -> Tensor:
    places = torch.arange(x.shape[-1])
    weights = (-(((places - places[:, None]) / sd) ** 2) / 2).softmax(1).to(x)
    return weights @ x @ weights.T


def rotate(x: Tensor, degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turn = x.new_tensor([[cos, -sin, 0], [sin, cos, 0]]).expand(len(x), 2, 3)
    grid = F.affine_grid(turn, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)
