"""A mean and a scale for each row."""

import math

import torch
from torch import Tensor

from uqstudy.outputs.output import RealDistribution, RealOutput, positive
from uqstudy.outputs.target import Target

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Gaussian(RealOutput):
    kind: str = "gaussian"

    def width(self, target: Target) -> int:
        return 2

    def distribution(self, params: Tensor) -> RealDistribution:
        mean, raw_scale = params.split(1, -1)
        return Normal(mean, positive(raw_scale))


class Normal(RealDistribution):
    """N(mean, scale²), both (..., rows, 1)."""

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        self.mean, self.scale = mean, scale

    def log_prob(self, y: Tensor) -> Tensor:
        z = (y - self.mean) / self.scale
        return -0.5 * z.square() - (self.scale.log() + LOG_ROOT_TWO_PI)

    def cdf(self, y: Tensor) -> Tensor:
        return (self.mean - y).div_(self.scale * math.sqrt(2)).erfc_().mul_(0.5)

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.mean.squeeze(-1), self.scale.squeeze(-1).square()

    def sample(self, points: int, generator: torch.Generator | None) -> Tensor:
        z = torch.randn(*self.mean.shape[:-1], points, generator=generator, dtype=self.mean.dtype)
        return self.mean + self.scale * z

    @torch.no_grad()
    def expectation_points(self) -> tuple[Tensor, Tensor]:
        """Gauss-Hermite quadrature, which is exact for polynomials up to degree 5."""
        points = self.mean + self.scale * self.mean.new_tensor([-math.sqrt(3), 0, math.sqrt(3)])
        return points, points.new_tensor([1 / 6, 2 / 3, 1 / 6]).expand_as(points)
