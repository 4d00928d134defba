"""Lets members with different outputs, such as Gaussians and histograms, form one mixture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from uqstudy.outputs.output import RealDistribution, RealOutput


@dataclass(frozen=True)
class MemberFamily:
    """Members that share an output. If they predict u, the mixture's z is `shift + scale * u`."""

    params: Tensor  # (members, rows, width), float64
    output: RealOutput
    shift: Tensor | None = None  # (rows,). None: z is u
    scale: float = 1.0

    def rescaled(self, shift: Tensor, scale: float) -> "MemberFamily":
        """Returns the family that predicts `shift + scale * z`."""
        if scale == 1 and not shift.any():
            return self
        if self.shift is not None:
            shift = shift + scale * self.shift
        return replace(self, shift=shift, scale=scale * self.scale)

    def distribution(self, rows: slice) -> RealDistribution:
        own = self.output.distribution(self.params[:, rows])
        return own if self.shift is None else Affine(own, self.shift[rows, None], self.scale)


class Affine(RealDistribution):
    """The distribution of `shift + scale * u`, where `shift` is (rows, 1) and u follows `base`."""

    def __init__(self, base: RealDistribution, shift: Tensor, scale: float) -> None:
        self.base, self.shift, self.scale = base, shift, scale

    def log_prob(self, y: Tensor) -> Tensor:
        return self.base.log_prob((y - self.shift) / self.scale) - math.log(self.scale)

    def cdf(self, y: Tensor) -> Tensor:
        return self.base.cdf((y - self.shift) / self.scale)

    def moments(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.base.moments()
        return self.shift[:, 0] + self.scale * mean, self.scale**2 * variance

    def sample(self, points: int, generator: torch.Generator | None) -> Tensor:
        return self.shift + self.scale * self.base.sample(points, generator)


class Concatenated(RealDistribution):
    """Several distributions of the same rows, joined along the member axis."""

    def __init__(self, parts: Sequence[RealDistribution]) -> None:
        self.parts = parts

    def log_prob(self, y: Tensor) -> Tensor:
        return torch.cat([part.log_prob(y) for part in self.parts])

    def cdf(self, y: Tensor) -> Tensor:
        return torch.cat([part.cdf(y) for part in self.parts])

    def moments(self) -> tuple[Tensor, Tensor]:
        means, variances = zip(*(part.moments() for part in self.parts), strict=True)
        return torch.cat(means), torch.cat(variances)

    def sample(self, points: int, generator: torch.Generator | None) -> Tensor:
        return torch.cat([part.sample(points, generator) for part in self.parts])
