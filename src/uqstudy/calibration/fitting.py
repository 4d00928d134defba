"""Fits one model's calibration on held-out rows: a temperature, and then the guarantees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from uqstudy.calibration.guarantees import (
    Fitted,
    Outcomes,
    certified_threshold,
    fit_bounds,
    recall_threshold,
    rows_for_a_bound,
    rows_needed,
    rows_needed_for_recall,
)
from uqstudy.calibration.settings import UNFAMILIAR_SHARE, Calibrator, Evaluation, RecallThreshold
from uqstudy.data.rows import Rows
from uqstudy.distributions.predictive import ClassPredictive, Predictive
from uqstudy.tasks.task import Answers, Task, collected

PRIOR_SD = 0.5  # of the factor's log; without it, a few error-free rows would drive it to zero
LOG_RANGE = 4.0
MAX_OUT_OF_FOLD_ROWS = 20_000  # more would cost time and change no choice
# The share of ordinary rows that the model itself finds unfamiliar, by `unfamiliar_by`.
FLAGGED_SHARES = {"disagreement": 0.005, "uncertainty": UNFAMILIAR_SHARE}
MORE_ROWS = "Raise data.split.calibration"


HeldOut = tuple[Predictive, Rows]  # uncalibrated predictions for rows that did not train the model


@dataclass(frozen=True)
class Validation:
    """One model's predictions for its validation rows or, with folds, each fold's model's."""

    parts: Sequence[HeldOut]
    out_of_fold: bool = False
    expects_a_mistake: bool = True

    @cached_property
    def temperature(self) -> float:
        """The factor for `Predictive.tempered` that makes the targets likeliest.

        If it `expects_a_mistake`, the likelihood of classes includes one more row, with a wrong
        label. A few hundred error-free rows then cannot support a confidence of 0.9999.
        """
        from scipy.optimize import minimize_scalar

        targets = [torch.from_numpy(rows.y) for _, rows in self.parts]

        def loss(log_factor: float) -> float:
            log_prob = 0.0
            for (predictive, _), y in zip(self.parts, targets, strict=True):
                own = predictive.tempered(math.exp(log_factor))
                log_prob += float(own.log_prob(y).sum())
                if self.expects_a_mistake and isinstance(own, ClassPredictive):
                    log_prob += float(own.wrong_label_log_prob(y).sum()) / sum(map(len, targets))
            return (log_factor / PRIOR_SD) ** 2 / 2 - log_prob

        best = minimize_scalar(loss, bounds=(-LOG_RANGE, LOG_RANGE), options={"xatol": 1e-3})
        return math.exp(best.x)

    def answers(self, task: Task, calibrator: Calibrator) -> list[Answers[Any]]:
        return [task.answers(calibrator, *part) for part in self.parts]


def fit_calibrator(
    task: Task,
    start: Calibrator,
    settings: Evaluation,
    validation: Validation,
    calibration: HeldOut | None,
    *,
    familiar: HeldOut | None = None,
    more_rows: str = MORE_ROWS,
) -> Calibrator:
    """Fits the temperature on validation rows, and the guarantees on calibration rows.

    Calibration rows take no part in training or in any choice. `start` gives the target's range and
    the measure of unfamiliarity, whose limit comes from the `familiar` or else the held-out rows.
    `more_rows` is the advice on how to get more calibration rows.
    """
    calibrator = Calibrator(
        coverage=settings.coverage,
        factor=validation.temperature,
        max_error=settings.max_error,
        unfamiliar_by=start.unfamiliar_by,
        target_range=start.target_range,
        costs=settings.cost_matrix(task.classes or []),
    )
    ordinary = Validation([own]) if (own := familiar or calibration) else validation
    measure = start.unfamiliar_by
    values = collected(ordinary.answers(task, calibrator), measure)
    # The margin keeps rounding from flagging rows that tie with the limit.
    limit = float(np.quantile(values, 1 - FLAGGED_SHARES[measure], method="higher")) * 1.001
    calibrator = calibrator.model_copy(update={"unfamiliar_above": limit or None})

    tuning = validation.answers(task, calibrator)
    testing = task.answers(calibrator, *calibration) if calibration else None
    for fields, notes in (
        _fit_coverage(tuning if validation.out_of_fold else [], testing, settings, more_rows),
        _fit_rejection(tuning, testing, more_rows),
        _fit_recall(testing, task, settings, more_rows),
    ):
        calibrator = calibrator.model_copy(update=fields | {"notes": calibrator.notes + notes})
    return calibrator


def _fit_coverage(
    out_of_fold: list[Answers[Any]],
    testing: Answers[Any] | None,
    settings: Evaluation,
    more_rows: str,
) -> Fitted:
    if out_of_fold and (len(testing.rows) if testing else 0) < rows_for_a_bound(settings.coverage):
        fields, notes = fit_bounds(out_of_fold, settings, more_rows)
        approximate = (
            f"The {100 * settings.coverage:g}% coverage is approximate: it was set on out-of-fold "
            "rows, which also stopped the training. A guarantee takes untouched rows "
            "(data.split.calibration), and about 200 of them to be steady."
        )
        return fields, [approximate, *notes]
    if testing is None:
        return {}, [
            "data.split.calibration is 0, so the guarantees are off: sets and intervals are the "
            "model's own, and no error rate is certified."
        ]
    return fit_bounds([testing], settings, more_rows)


def _fit_rejection(
    tuning: list[Answers[Any]], testing: Answers[Any] | None, more_rows: str
) -> Fitted:
    """An unfamiliar row is never accepted, so the error rate is certified on the others."""
    task, calibrator = tuning[0].task, tuning[0].calibrator
    if calibrator.max_error is None:
        return {}, []
    if testing is None:
        return {}, [
            f"evaluation.max_error needs calibration rows, so no row is accepted. {more_rows}."
        ]
    if not (familiar := ~testing.unfamiliar).any():
        return {}, ["No calibration row is like the training rows, so no row is accepted."]

    proposing = Outcomes(collected(tuning, "doubt"), collected(tuning, "wrong"))
    tested = Outcomes(testing.doubt[familiar].numpy(), testing.wrong[familiar].numpy())
    rate = task.allowed_error_rate(calibrator)
    if (threshold := certified_threshold(proposing, tested, rate)) is not None:
        return {"threshold": threshold}, []

    needed, rows = rows_needed(tested, rate), int(familiar.sum())
    remedy = "Even the surest rows err more often, so more rows would not help: raise it."
    if needed is not None:
        amount = f"about {needed:,}" if needed > rows else "somewhat more"
        remedy = f"That would take {amount} calibration rows, and there are {rows:,} familiar ones."
    return {}, [
        f"evaluation.max_error of {calibrator.max_error:g} cannot be certified at 95% confidence, "
        f"so no row is accepted. {remedy}"
    ]


def _fit_recall(
    testing: Answers[Any] | None, task: Task, settings: Evaluation, more_rows: str
) -> Fitted:
    classes = task.classes or []
    if (code := settings.recall_class(classes)) is None:
        return {}, []
    (wanted,) = settings.min_recall.values()
    own = testing.predictive.probs[testing.y == code, code].numpy() if testing else np.empty(0)
    if (probability := recall_threshold(own, wanted)) is not None:
        return {"recall": RecallThreshold(code=code, probability=probability)}, []
    return {}, [
        f"A recall of {100 * wanted:g}% cannot be certified at 95% confidence, so the decision "
        f"ignores evaluation.min_recall. It takes {rows_needed_for_recall(wanted):,} "
        f"calibration rows of the class '{classes[code]}', and there are {len(own):,}. {more_rows}."
    ]
