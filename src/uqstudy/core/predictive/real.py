"""Predicted real targets, in the target's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from uqstudy.core.outputs.output import RealOutput
from uqstudy.core.predictive.predictive import Predictive
from uqstudy.core.predictive.splits import Split, average, variance_split
from uqstudy.core.predictive.standard import StandardRows
from uqstudy.errors import UserError


@dataclass(frozen=True)
class RealPredictive(Predictive):
    """The target is `_shift + _scale * z`, where the members predict z."""

    _output: RealOutput
    _shift: Tensor  # (rows,)
    _scale: float
    _step: float = 0.0  # between the values of a target that has few

    @property
    def mean(self) -> Tensor:
        return self._shift + self._scale * average(self._standard.moments[0], self.weights)

    @property
    def variance(self) -> Tensor:
        return self._parts.aleatoric + self._parts.epistemic

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    def member_log_prob(self, y: Tensor) -> Tensor:
        z, step = self._standardise(y), self._step / self._scale
        return self._standard.member_log_prob(z, step) - math.log(self._scale)

    def cdf(self, y: Tensor) -> Tensor:
        z = self._standardise(y)
        return self._standard.by_chunks(
            lambda mixture, rows: mixture.cdf(z[rows, None]).squeeze(-1)
        )

    def quantile(self, level: float) -> Tensor:
        if not 0 < level < 1:
            raise UserError(f"A quantile's level must lie between 0 and 1. It is {level}.")
        return self._shift + self._scale * self._standard.by_chunks(
            lambda part, _: part.quantile(level)
        )

    def interval(self, coverage: float) -> tuple[Tensor, Tensor]:
        """The central interval that holds this much of the probability."""
        return self.quantile((1 - coverage) / 2), self.quantile((1 + coverage) / 2)

    def crps(self, y: Tensor) -> Tensor:
        return self._scale * self._standard.survey.crps(self._standardise(y))

    def sample(self, draws: int, generator: torch.Generator | None = None) -> Tensor:
        """(draws, rows)."""
        z = self._standard.by_chunks(lambda mixture, _: mixture.sample(draws, generator).T)
        return self._shift + self._scale * z

    def entropy_split(self) -> Split:
        """The members' mean differential entropy, and the mutual information, in nats."""
        survey = self._standard.survey
        return Split(survey.entropy + math.log(self._scale), survey.information)

    def softened(self, factor: float) -> Self:
        shift = self.mean + factor * (self._shift - self.mean)
        softer = replace(self, _shift=shift, _scale=self._scale * factor)
        vars(softer)["_standard"] = self._standard
        return softer

    def _split(self) -> Split:
        means, variances = self._standard.moments
        return variance_split(means * self._scale, variances * self._scale**2, self.weights)

    def _standardise(self, y: Tensor) -> Tensor:
        return (torch.as_tensor(y, dtype=torch.float64).flatten() - self._shift) / self._scale

    @cached_property
    def _standard(self) -> StandardRows:
        return StandardRows(self._numbers, self.weights, self._output)
