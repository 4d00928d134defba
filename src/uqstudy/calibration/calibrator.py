"""Fits one model's calibration, and applies it to that model's predictions."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from uqstudy.calibration import conformal, rejection
from uqstudy.calibration.params import UNFAMILIAR_SHARE, CalibrationParams
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.temperature import fit_temperature
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

P = TypeVar("P", bound=Predictive)
HeldOut = tuple[Predictive, Tensor]  # uncalibrated predictions, and the targets
WIDEST = 1 - 1e-12  # the widest central interval that float64 tells from the whole line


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


def fit_calibrator(
    validation: HeldOut, calibration: HeldOut | None, settings: Evaluation
) -> Calibrator:
    """Fits the temperature on validation rows, and the guarantees on calibration rows."""
    factor = fit_temperature(*validation)
    validation = validation[0].tempered(factor), validation[1]
    bound = threshold = None
    if calibration is None:
        notes = [
            "data.split.calibration is 0, so the guarantees are off: sets and intervals are the "
            "model's own, and no error rate is certified."
        ]
        if settings.max_error is not None:
            notes.append("evaluation.max_error needs calibration rows, so no row is accepted.")
    else:
        calibration = calibration[0].tempered(factor), calibration[1]
        bound, notes = _fit_bound(calibration, settings.coverage)
        if settings.max_error is not None:
            threshold, more = _fit_threshold(validation, calibration, settings, settings.max_error)
            notes += more
    familiar = (calibration or validation)[0].unfamiliarity.numpy()
    return Calibrator(
        factor=factor,
        coverage=settings.coverage,
        bound=bound,
        max_error=settings.max_error,
        threshold=threshold,
        # The margin keeps rounding from flagging rows that tie with the threshold.
        unfamiliar_above=float(np.quantile(familiar, 1 - UNFAMILIAR_SHARE)) * (1 + 1e-4),
        notes=notes,
    )


def _fit_bound(calibration: HeldOut, coverage: float) -> tuple[float | None, list[str]]:
    bound = conformal.bound(conformal.scores(*calibration), coverage)
    if math.isinf(bound):
        reason = (
            f"it takes {conformal.rows_needed(coverage)} calibration rows, and there are "
            f"{len(calibration[1])}. Raise data.split.calibration"
        )
    elif bound > WIDEST and isinstance(calibration[0], RealPredictive):
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
    else:
        return bound, []
    return None, [
        f"There is no finite conformal bound at {100 * coverage:g}% coverage: {reason}. "
        "Sets and intervals are the model's own, with no guarantee."
    ]


def _fit_threshold(
    validation: HeldOut, calibration: HeldOut, settings: Evaluation, max_error: float
) -> tuple[float | None, list[str]]:
    # No sample can bound the mean of an unbounded error, so a real target's is held to
    # `max_error` in a share `coverage` of the accepted rows.
    rate = 1 - settings.coverage if isinstance(validation[0], RealPredictive) else max_error
    tuning, testing = (
        rejection.Outcomes(
            rejection_score(predictive).numpy(), wrong(predictive, y, max_error).numpy()
        )
        for predictive, y in (validation, calibration)
    )
    threshold = rejection.certified_threshold(tuning, testing, rate)
    if threshold is not None:
        return threshold, []
    needed, rows = rejection.rows_needed(testing, rate), len(testing.rejection_score)
    remedy = "Even the surest rows err more often, so more rows would not help: raise it."
    if needed is not None:
        amount = f"about {needed:,}" if needed > rows else "somewhat more"
        remedy = f"That would take {amount} calibration rows, and there are {rows:,}."
    return None, [
        f"evaluation.max_error of {max_error:g} cannot be certified at 95% confidence, so no row "
        f"is accepted. {remedy}"
    ]
