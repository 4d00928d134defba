"""Fits one model's calibration on held-out rows."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from uqstudy.calibration import conformal, recall, rejection
from uqstudy.calibration.calibrator import Calibrator, disagreement, rejection_score
from uqstudy.calibration.context import NO_CONTEXT, RowContext
from uqstudy.calibration.coverage import Fitted, Scored, fit_bounds
from uqstudy.calibration.params import RecallThreshold
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import Validation
from uqstudy.predictive.predictive import Predictive

DISAGREEMENT_SHARE = 0.005  # of ordinary rows are unfamiliar by the members' disagreement


class CalibrationRows(NamedTuple):
    """A model's predictions for rows that took no part in its training or in any choice."""

    predictive: Predictive
    y: Tensor
    context: RowContext = NO_CONTEXT


def fit_calibrator(
    validation: Validation,
    calibration: CalibrationRows | None,
    settings: Evaluation,
    *,
    classes: list[str] | None,
    target_range: list[float | None] | None = None,
    familiar: Predictive | None = None,
) -> Calibrator:
    """Fits the temperature on validation rows, and the guarantees on calibration rows.

    `familiar` holds the model's predictions for ordinary rows, and by default the held-out ones.
    """
    factor = validation.temperature
    if calibration is not None:
        familiar = calibration.predictive if familiar is None else familiar
        calibration = calibration._replace(predictive=calibration.predictive.tempered(factor))
    if familiar is None:
        shares = validation.collect(lambda predictive, _: disagreement(predictive))
    else:
        shares = disagreement(familiar.tempered(factor))
    # The margin keeps rounding from flagging rows that tie with the limit.
    limit = float(np.quantile(shares.numpy(), 1 - DISAGREEMENT_SHARE, method="higher")) * 1.001
    calibrator = Calibrator(
        factor=factor,
        coverage=settings.coverage,
        bound=None,
        max_error=settings.max_error,
        threshold=None,
        notes=[],
        disagreement_above=limit or None,
        target_range=target_range,
        costs=settings.cost_matrix(classes) if classes else None,
    )
    for fields, notes in (
        _fit_coverage(validation, calibration, settings, classes),
        _fit_rejection(validation, calibration, calibrator),
        _fit_recall(calibration, settings, classes or []),
    ):
        calibrator = calibrator.model_copy(update=fields | {"notes": calibrator.notes + notes})
    return calibrator


def _fit_coverage(
    validation: Validation,
    calibration: CalibrationRows | None,
    settings: Evaluation,
    classes: list[str] | None,
) -> Fitted:
    rows = len(calibration.y) if calibration else 0
    if validation.out_of_fold and rows < conformal.rows_needed(settings.coverage):
        scores = validation.collect(conformal.scores)
        scored = Scored(scores, validation.targets, validation.context.group)
        fields, notes = fit_bounds(scored, settings, classes)
        approximate = (
            f"The {100 * settings.coverage:g}% coverage is approximate: it was set on out-of-fold "
            "rows, which also stopped the training. A guarantee takes untouched rows "
            "(data.split.calibration), and about 200 of them to be steady."
        )
        return fields, [approximate, *notes]
    if calibration is None:
        return {}, [
            "data.split.calibration is 0, so the guarantees are off: sets and intervals are the "
            "model's own, and no error rate is certified."
        ]
    predictive, y, context = calibration
    return fit_bounds(Scored(conformal.scores(predictive, y), y, context.group), settings, classes)


def _fit_rejection(
    validation: Validation, calibration: CalibrationRows | None, calibrator: Calibrator
) -> Fitted:
    """An unfamiliar row is never accepted, so the error rate is certified on the others."""
    max_error = calibrator.max_error
    if max_error is None:
        return {}, []
    if calibration is None:
        return {}, [
            "evaluation.max_error needs calibration rows, so no row is accepted. "
            "Raise data.split.calibration."
        ]
    # No sample can bound the mean of an unbounded error, so a real target's is held to
    # `max_error` in a share `coverage` of the accepted rows.
    rate = 1 - calibrator.coverage if validation.real else max_error
    scores = validation.collect(lambda predictive, _: rejection_score(predictive))
    tuning = rejection.Outcomes(scores.numpy(), validation.collect(calibrator.wrong).numpy())
    predictive, y, context = calibration
    familiar = ~calibrator.unfamiliar(predictive, context)
    outcomes = (rejection_score(predictive), calibrator.wrong(predictive, y))
    testing = rejection.Outcomes(*(own[familiar].numpy() for own in outcomes))
    if not familiar.any():
        return {}, ["No calibration row is like the training rows, so no row is accepted."]
    threshold = rejection.certified_threshold(tuning, testing, rate)
    if threshold is not None:
        return {"threshold": threshold}, []
    needed, rows = rejection.rows_needed(testing, rate), int(familiar.sum())
    remedy = "Even the surest rows err more often, so more rows would not help: raise it."
    if needed is not None:
        amount = f"about {needed:,}" if needed > rows else "somewhat more"
        remedy = f"That would take {amount} calibration rows, and there are {rows:,} familiar ones."
    return {}, [
        f"evaluation.max_error of {max_error:g} cannot be certified at 95% confidence, so no row "
        f"is accepted. {remedy}"
    ]


def _fit_recall(
    calibration: CalibrationRows | None, settings: Evaluation, classes: list[str]
) -> Fitted:
    code = settings.recall_class(classes)
    if code is None:
        return {}, []
    (wanted,) = settings.min_recall.values()
    own = (
        calibration.predictive.mean[calibration.y == code, code].numpy()
        if calibration
        else np.empty(0)
    )
    probability = recall.recall_threshold(own, wanted)
    if probability is not None:
        return {"recall": RecallThreshold(code=code, probability=probability)}, []
    return {}, [
        f"A recall of {100 * wanted:g}% cannot be certified at 95% confidence, so the decision "
        f"ignores evaluation.min_recall. It takes {recall.rows_needed(wanted):,} calibration rows "
        f"of the class '{classes[code]}', and there are {len(own):,}. Raise data.split.calibration."
    ]
