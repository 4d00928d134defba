"""Weighted Gaussians: a mixture density network (Bishop 1994)."""

import math
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from uqstudy.core.outputs.gaussian import LOG_ROOT_TWO_PI, Normal
from uqstudy.core.outputs.output import RealDistribution, RealOutput, positive
from uqstudy.core.target import Target


class Mixture(RealOutput):
    kind: str = "mixture"
    components: int = Field(5, ge=1, le=100)

    def width(self, target: Target) -> int:
        return 3 * self.components

    def distribution(self, numbers: Tensor) -> RealDistribution:
        logits, means, raw_scales = numbers.unsqueeze(-1).chunk(3, -2)
        components = Normal(means + _apart(self.components, means), positive(raw_scales))
        return NormalMixture(logits - logits.logsumexp(-2, keepdim=True), components)

    def nll_and_slopes(self, numbers: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        logits, means, raw_scales = numbers.chunk(3, 1)
        log_weights, scales = logits.log_softmax(1), positive(raw_scales)
        z = (means - y).add_(_apart(self.components, means)).div_(scales)
        joint = (log_weights - scales.log()).addcmul_(z, z, value=-0.5)
        log_shares = joint.log_softmax(1)  # of each component in the row's density
        nll = log_shares.amax(1, True).sub_(joint.amax(1, True)).add_(LOG_ROOT_TWO_PI)
        shares = log_shares.exp_()
        of_logits = log_weights.exp_().sub_(shares)
        of_means = shares.div_(scales) * z
        of_scales = shares.addcmul_(of_means, z, value=-1).mul_(raw_scales.sigmoid())
        return nll, torch.cat([of_logits, of_means, of_scales], 1)


def _apart(components: int, like: Tensor) -> Tensor:
    """Components that start in one place stay together and miss modes."""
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
        """The CDF is asked for hundreds of times, so its constants are laid out for speed."""
        slopes = 1 / (self.components.scale * math.sqrt(2))
        parts = (self.log_weights.exp() / 2, self.components.mean * slopes, -slopes)
        return tuple(part.movedim(-2, 0).contiguous() for part in parts)
