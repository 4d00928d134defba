"""Weighted Gaussians: a mixture density network (Bishop 1994)."""

import math
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from uqstudy.outputs.gaussian import Normal
from uqstudy.outputs.output import RealDistribution, RealOutput, positive
from uqstudy.outputs.target import Target


class Mixture(RealOutput):
    kind: str = "mixture"
    components: int = Field(5, ge=1, le=100)

    def width(self, target: Target) -> int:
        return 3 * self.components

    def distribution(self, params: Tensor) -> RealDistribution:
        logits, means, raw_scales = params.unsqueeze(-1).chunk(3, -2)
        components = Normal(means + initial_offsets(self.components, means), positive(raw_scales))
        return NormalMixture(logits - logits.logsumexp(-2, keepdim=True), components)


def initial_offsets(components: int, like: Tensor) -> Tensor:
    """Spreads the components' means from -1 to 1. Started together, they would miss modes."""
    return torch.linspace(-1, 1, components, dtype=like.dtype, device=like.device).unsqueeze(1)


class NormalMixture(RealDistribution):
    """Weights and components are (..., rows, components, 1)."""

    def __init__(self, log_weights: Tensor, components: Normal) -> None:
        self.log_weights, self.components = log_weights, components

    def log_prob(self, y: Tensor) -> Tensor:
        return (self.log_weights + self.components.log_prob(y.unsqueeze(-2))).logsumexp(-2)

    def cdf(self, y: Tensor) -> Tensor:
        weights, offsets, slopes = self._by_component
        return torch.addcmul(offsets, slopes, y).erfc_().mul_(weights).sum(0)

    def moments(self) -> tuple[Tensor, Tensor]:
        weights = self.log_weights.squeeze(-1).exp()
        means, variances = self.components.moments()
        mean = (weights * means).sum(-1)
        return mean, (weights * (variances + (means - mean.unsqueeze(-1)).square())).sum(-1)

    def sample(self, points: int, generator: torch.Generator | None) -> Tensor:
        draws = self.components.sample(points, generator)
        levels = torch.rand(draws[..., :1, :].shape, generator=generator, dtype=draws.dtype)
        chosen = (levels > self.log_weights.exp().cumsum(-2)[..., :-1, :]).sum(-2, keepdim=True)
        return draws.gather(-2, chosen).squeeze(-2)

    @cached_property
    def _by_component(self) -> tuple[Tensor, ...]:
        """The CDF's constants, components first. It is evaluated many times."""
        slopes = 1 / (self.components.scale * math.sqrt(2))
        parts = (self.log_weights.exp() / 2, self.components.mean * slopes, -slopes)
        return tuple(part.movedim(-2, 0).contiguous() for part in parts)
