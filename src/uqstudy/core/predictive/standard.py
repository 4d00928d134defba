"""The mixture in standardised units, worked out a few rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uqstudy.core.outputs.output import RealOutput
from uqstudy.core.predictive.numerics import StandardMixture, Survey

NUMBERS_PER_CHUNK = 2**14  # with a grid for each, about what a processor's cache holds
LEAST_MASS = 1e-10  # a smaller difference of two CDFs is lost to rounding


@dataclass(frozen=True)
class StandardRows:
    """Holds what is dear to work out, and the same however the target is shifted or stretched."""

    numbers: Tensor
    weights: Tensor
    output: RealOutput

    @cached_property
    def moments(self) -> Tensor:
        """The members' means and variances: (2, members, rows)."""
        parts = (self.output.distribution(self.numbers[:, rows]) for rows in self._chunks())
        return torch.cat([torch.stack(part.moments()) for part in parts], -1)

    @cached_property
    def survey(self) -> Survey:
        parts = [self._mixture(rows).survey() for rows in self._chunks()]
        return Survey(*map(torch.cat, zip(*parts, strict=True)))

    def member_log_prob(self, z: Tensor, step: float) -> Tensor:
        """With a step, the mean density over that width, which a spike cannot raise."""
        parts = []
        for rows in self._chunks(16):
            members, own = self.output.distribution(self.numbers[:, rows]), z[rows, None]
            log_prob = members.log_prob(own)
            if step:
                mass = members.cdf(own + step / 2) - members.cdf(own - step / 2)
                log_prob = torch.where(mass > LEAST_MASS, mass.log() - math.log(step), log_prob)
            parts.append(log_prob.squeeze(-1))
        return torch.cat(parts, -1)

    def by_chunks(self, compute: Callable[[StandardMixture, slice], Tensor]) -> Tensor:
        return torch.cat([compute(self._mixture(rows), rows) for rows in self._chunks()], -1)

    def _mixture(self, rows: slice) -> StandardMixture:
        members = self.output.distribution(self.numbers[:, rows])
        return StandardMixture(members, self.weights, self.moments[..., rows])

    def _chunks(self, times: int = 1) -> list[slice]:
        members, rows, outputs = self.numbers.shape
        step = max(1, times * NUMBERS_PER_CHUNK // (members * min(outputs, 8)))
        return [slice(start, start + step) for start in range(0, rows, step)]
