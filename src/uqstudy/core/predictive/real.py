"""Predicted real targets, in the target's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from uqstudy.core.outputs.output import RealOutput
from uqstudy.core.predictive.numerics import StandardMixture
from uqstudy.core.predictive.predictive import Predictive
from uqstudy.core.predictive.splits import Split, average, variance_split
from uqstudy.errors import UserError

NUMBERS_PER_CHUNK = 2**14  # with a grid for each, about what a processor's cache holds


@dataclass(frozen=True)
class RealPredictive(Predictive):
    """The target is `_shift + _scale * z`, where the members predict z."""

    _output: RealOutput
    _shift: Tensor  # (rows,)
    _scale: float

    @property
    def mean(self) -> Tensor:
        return self._shift + self._scale * average(self._moments[0], self.weights)

    @property
    def variance(self) -> Tensor:
        return self._parts.aleatoric + self._parts.epistemic

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    def member_log_prob(self, y: Tensor) -> Tensor:
        members = self._output.distribution(self._numbers)
        return members.log_prob(self._standardise(y)[:, None]).squeeze(-1) - math.log(self._scale)

    def cdf(self, y: Tensor) -> Tensor:
        z = self._standardise(y)
        return self._by_chunks(lambda mixture, rows: mixture.cdf(z[rows, None]).squeeze(-1))

    def quantile(self, level: float) -> Tensor:
        if not 0 < level < 1:
            raise UserError(f"A quantile's level must lie between 0 and 1. It is {level}.")
        return self._shift + self._scale * self._by_chunks(lambda part, _: part.quantile(level))

    def interval(self, coverage: float) -> tuple[Tensor, Tensor]:
        """The central interval that holds this much of the probability."""
        return self.quantile((1 - coverage) / 2), self.quantile((1 + coverage) / 2)

    def crps(self, y: Tensor) -> Tensor:
        z = self._standardise(y)
        return self._scale * self._by_chunks(lambda mixture, rows: mixture.crps(z[rows]))

    def sample(self, draws: int, generator: torch.Generator | None = None) -> Tensor:
        """(draws, rows)."""
        z = self._by_chunks(lambda mixture, _: mixture.sample(draws, generator).T)
        return self._shift + self._scale * z

    def entropy_split(self) -> Split:
        """The members' mean differential entropy, and the mutual information, in nats."""
        parts = self._by_chunks(lambda mixture, _: torch.stack(mixture.entropy_split()))
        return Split(parts[0] + math.log(self._scale), parts[1])

    def softened(self, factor: float) -> Self:
        shift = self.mean + factor * (self._shift - self.mean)
        softer = replace(self, _shift=shift, _scale=self._scale * factor)
        vars(softer)["_moments"] = self._moments  # they are unchanged, and dear for a flow
        return softer

    def _split(self) -> Split:
        means, variances = self._moments
        return variance_split(means * self._scale, variances * self._scale**2, self.weights)

    def _standardise(self, y: Tensor) -> Tensor:
        return (torch.as_tensor(y, dtype=torch.float64).flatten() - self._shift) / self._scale

    @cached_property
    def _moments(self) -> Tensor:
        """The members' means and variances of z: (2, members, rows)."""
        parts = (self._output.distribution(self._numbers[:, rows]) for rows in self._chunks())
        return torch.cat([torch.stack(part.moments()) for part in parts], -1)

    def _by_chunks(self, compute: Callable[[StandardMixture, slice], Tensor]) -> Tensor:
        results = []
        for rows in self._chunks():
            members = self._output.distribution(self._numbers[:, rows])
            mixture = StandardMixture(members, self.weights, self._moments[..., rows])
            results.append(compute(mixture, rows))
        return torch.cat(results, -1)

    def _chunks(self) -> list[slice]:
        members, rows, outputs = self._numbers.shape
        step = max(1, NUMBERS_PER_CHUNK // (members * min(outputs, 8)))
        return [slice(start, start + step) for start in range(0, rows, step)]
