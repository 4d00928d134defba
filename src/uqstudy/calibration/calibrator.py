"""Applies a model's calibration to its predictions."""

from typing import TypeVar

import torch
from torch import Tensor

from uqstudy.calibration import conformal
from uqstudy.calibration.params import CalibrationParams
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

P = TypeVar("P", bound=Predictive)


class Calibrator(CalibrationParams):
    def calibrate(self, predictive: P) -> P:
        return predictive.tempered(self.factor)

    def sets(self, calibrated: ClassPredictive) -> Tensor:
        """Returns whether each class is in each row's prediction set: (rows, classes)."""
        if self.bound is None:
            return conformal.mass_sets(calibrated, self.coverage)
        return conformal.bounded_sets(calibrated, self.bound)

    def interval(self, calibrated: RealPredictive) -> tuple[Tensor, Tensor]:
        return calibrated.interval(self.coverage if self.bound is None else self.bound)

    def accepted(self, calibrated: Predictive) -> Tensor:
        """Returns whether each row is sure enough for `evaluation.max_error`."""
        if self.threshold is None:
            return torch.full((len(calibrated.mean),), self.max_error is None)
        return rejection_score(calibrated) <= self.threshold

    def unfamiliar(self, calibrated: Predictive) -> Tensor:
        return calibrated.unfamiliarity > self.unfamiliar_above


def rejection_score(predictive: Predictive) -> Tensor:
    """How unsure each row is: 1 minus its confidence, or its standard deviation."""
    if isinstance(predictive, RealPredictive):
        return predictive.sd
    return 1 - predictive.mean.amax(-1)


def errors(predictive: Predictive, y: Tensor) -> Tensor:
    """1 for a wrong class and 0 for a right one, or the distance from the predicted mean."""
    if isinstance(predictive, RealPredictive):
        return (y - predictive.mean).abs()
    return (predictive.mean.argmax(-1) != y).double()


def wrong(predictive: Predictive, y: Tensor, max_error: float) -> Tensor:
    """The rows that count against `evaluation.max_error`."""
    return errors(predictive, y) > (max_error if isinstance(predictive, RealPredictive) else 0)
