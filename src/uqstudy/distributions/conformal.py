"""A real target's distribution, bent so that its central interval is the conformal one."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from uqstudy.distributions.real import RealPredictive


@dataclass(frozen=True)
class ConformalPredictive(RealPredictive):
    """The model's central interval of probability `_bound` gets the probability `_coverage`.

    Inside it and in each tail, the model's shape stays. So the median stays, and no quantiles
    cross. The moments and the density are those from before.
    """

    _coverage: float = 0.5
    _bound: Tensor | float = 0.5  # for all rows, or for each
    _limits: tuple[float, float] = (-math.inf, math.inf)  # that no target lies beyond

    @classmethod
    def around(
        cls,
        own: RealPredictive,
        coverage: float,
        bound: Tensor | float,
        limits: list[float | None] | None,
    ) -> Self:
        low, high = limits or (None, None)
        ends = -math.inf if low is None else low, math.inf if high is None else high
        return cls(own._standardised, own._shift, own._scale, own._step, coverage, bound, ends)

    @property
    def mean(self) -> Tensor:
        return super().mean.clamp(*self._limits)

    def cdf(self, y: Tensor) -> Tensor:
        levels, targets = _bent(super().cdf(y), self._bound, self._coverage), self._targets(y)
        return levels.where(targets >= self._limits[0], 0).where(targets < self._limits[1], 1)

    def chance_above(self, value: float) -> Tensor:
        """Where each value of the target stands for a range, all of its own range is not above."""
        if self._step:
            value = (math.floor(round(value / self._step, 6)) + 0.5) * self._step
        return 1 - self.cdf(torch.tensor(value, dtype=torch.float64))

    def sample(self, draws: int, generator: torch.Generator | None = None) -> Tensor:
        levels = torch.rand(draws, len(self._shift), generator=generator, dtype=torch.float64)
        return self._at_levels(levels.clamp(min=1e-12))

    def _at_levels(self, levels: Tensor) -> Tensor:
        own = _bent(levels, self._coverage, self._bound).clamp(1e-15, 1 - 1e-15)
        return super()._at_levels(own).clamp(*self._limits)


def _bent(levels: Tensor, central: Tensor | float, becomes: Tensor | float) -> Tensor:
    """The piecewise linear map that keeps 0, ½ and 1, and gives a central range another width."""
    width = (2 * levels - 1).abs()
    inside = width * becomes / central
    outside = 1 - (1 - width) * (1 - becomes) / (1 - central)
    return (1 + (levels - 0.5).sign() * torch.where(width <= central, inside, outside)) / 2
