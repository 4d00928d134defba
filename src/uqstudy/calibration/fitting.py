"""Fits one model's calibration on held-out rows."""

import math

import numpy as np
from torch import Tensor

from uqstudy.calibration import conformal, rejection
from uqstudy.calibration.calibrator import Calibrator, rejection_score, wrong
from uqstudy.calibration.params import UNFAMILIAR_SHARE
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.temperature import HeldOut
from uqstudy.calibration.validation import Validation
from uqstudy.predictive.predictive import Predictive

WIDEST = 1 - 1e-12  # the widest central interval that float64 tells from the whole line
Fitted = tuple[float | None, list[str]]  # a bound or threshold if one was found, and notes on it


def fit_calibrator(
    validation: Validation,
    calibration: HeldOut | None,
    settings: Evaluation,
    familiar: Predictive | None = None,
) -> Calibrator:
    """Fits the temperature on validation rows, and the guarantees on calibration rows.

    `familiar` holds the model's predictions for ordinary rows, and by default the held-out ones.
    """
    factor = validation.temperature
    if calibration is not None:
        calibration = calibration[0].tempered(factor), calibration[1]
    bound, bound_notes = _fit_bound(validation, calibration, settings.coverage)
    threshold, threshold_notes = _fit_threshold(validation, calibration, settings)
    if familiar is not None:
        unfamiliarity = familiar.tempered(factor).unfamiliarity
    elif calibration is not None:
        unfamiliarity = calibration[0].unfamiliarity
    else:
        unfamiliarity = validation.collect(lambda predictive, _: predictive.unfamiliarity)
    # The margin keeps rounding from flagging rows that tie with the threshold.
    unfamiliar_above = float(np.quantile(unfamiliarity.numpy(), 1 - UNFAMILIAR_SHARE)) * (1 + 1e-4)
    return Calibrator(
        factor=factor,
        coverage=settings.coverage,
        bound=bound,
        max_error=settings.max_error,
        threshold=threshold,
        unfamiliar_above=unfamiliar_above,
        notes=bound_notes + threshold_notes,
    )


def _fit_bound(validation: Validation, calibration: HeldOut | None, coverage: float) -> Fitted:
    needed, rows = conformal.rows_needed(coverage), len(calibration[1]) if calibration else 0
    if validation.out_of_fold and rows < needed:
        scores = validation.collect(conformal.scores)
        notes = [
            f"The {100 * coverage:g}% coverage is approximate: it was set on out-of-fold rows, "
            "which also stopped the training. A guarantee takes untouched rows "
            "(data.split.calibration), and about 200 of them to be steady."
        ]
    elif calibration is not None:
        scores, notes = conformal.scores(*calibration), []
    else:
        return None, [
            "data.split.calibration is 0, so the guarantees are off: sets and intervals are the "
            "model's own, and no error rate is certified."
        ]
    bound = conformal.bound(scores, coverage)
    if math.isinf(bound):
        reason = (
            f"it takes {needed} calibration rows, and there are {rows}. "
            "Raise data.split.calibration"
        )
    elif bound > WIDEST and validation.real:
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
    else:
        return bound, notes
    return None, [
        f"There is no finite conformal bound at {100 * coverage:g}% coverage: {reason}. "
        "Sets and intervals are the model's own, with no guarantee."
    ]


def _fit_threshold(
    validation: Validation, calibration: HeldOut | None, settings: Evaluation
) -> Fitted:
    max_error = settings.max_error
    if max_error is None:
        return None, []
    if calibration is None:
        return None, [
            "evaluation.max_error needs calibration rows, so no row is accepted. "
            "Raise data.split.calibration."
        ]

    def is_wrong(predictive: Predictive, y: Tensor) -> Tensor:
        return wrong(predictive, y, max_error)

    # No sample can bound the mean of an unbounded error, so a real target's is held to
    # `max_error` in a share `coverage` of the accepted rows.
    rate = 1 - settings.coverage if validation.real else max_error
    scores = validation.collect(lambda predictive, _: rejection_score(predictive))
    tuning = rejection.Outcomes(scores.numpy(), validation.collect(is_wrong).numpy())
    testing = rejection.Outcomes(
        rejection_score(calibration[0]).numpy(), is_wrong(*calibration).numpy()
    )
    threshold = rejection.certified_threshold(tuning, testing, rate)
    if threshold is not None:
        return threshold, []
    needed, rows = rejection.rows_needed(testing, rate), len(calibration[1])
    remedy = "Even the surest rows err more often, so more rows would not help: raise it."
    if needed is not None:
        amount = f"about {needed:,}" if needed > rows else "somewhat more"
        remedy = f"That would take {amount} calibration rows, and there are {rows:,}."
    return None, [
        f"evaluation.max_error of {max_error:g} cannot be certified at 95% confidence, so no row "
        f"is accepted. {remedy}"
    ]
