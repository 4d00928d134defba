"""Predictions for validation rows, which fit the temperature and compare models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uqstudy.calibration.context import NO_CONTEXT, RowContext
from uqstudy.calibration.temperature import HeldOut, fit_temperature
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

MAX_OUT_OF_FOLD_ROWS = 20_000  # more would cost time and change no choice


@dataclass(frozen=True)
class Validation:
    """One model's uncalibrated predictions or, with folds, those of each fold's own model."""

    parts: Sequence[HeldOut]
    out_of_fold: bool = False
    context: RowContext = NO_CONTEXT  # of all parts' rows, in order

    @property
    def real(self) -> bool:
        return isinstance(self.parts[0][0], RealPredictive)

    @cached_property
    def temperature(self) -> float:
        return fit_temperature(self.parts, expect_a_mistake=self.out_of_fold and not self.real)

    @cached_property
    def nll(self) -> Tensor:
        """Of each row, after tempering."""
        return -self.collect(lambda predictive, y: predictive.log_prob(y))

    @property
    def targets(self) -> Tensor:
        return torch.cat([y for _, y in self.parts])

    def collect(self, measure: Callable[[Predictive, Tensor], Tensor]) -> Tensor:
        """Applies `measure` to the tempered predictions and the targets, and joins the rows."""
        return torch.cat([measure(own.tempered(self.temperature), y) for own, y in self.parts])
