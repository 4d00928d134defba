"""Fits one model's calibration on held-out rows: a temperature, and then the guarantees."""

from dataclasses import replace

import numpy as np

from uqstudy.calibration.calibrator import UNFAMILIAR_SHARE, Calibrator
from uqstudy.calibration.guarantees import can_bound
from uqstudy.calibration.labels import fit_label_scaling
from uqstudy.calibration.quantiles import fit_shape
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.steps import (
    STEADY_GROUPS,
    HeldOutAnswers,
    fit_coverage,
    fit_jointly,
    fit_quantiles,
    fit_recall,
    fit_rejection,
)
from uqstudy.calibration.validation import HeldOut, Validation, by_target, stretched
from uqstudy.calibration.zeros import fit_zeros
from uqstudy.data.rows import Rows
from uqstudy.data.tables.schema import Schema
from uqstudy.networks.tensor_schema import ExportSchema
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.intervals import independent_units
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.several_numbers import SeveralNumbers
from uqstudy.tasks.statistics import auroc
from uqstudy.tasks.task import Task, collected

# The share of ordinary rows that the model itself finds unfamiliar, by `unfamiliar_by`.
FLAGGED_SHARES = {"disagreement": 0.005, "uncertainty": UNFAMILIAR_SHARE, "total": 0.03}
LEAST_AUROC_GAINED = 0.02  # for which the total uncertainty is used, though it flags rare classes
STEADY_TIMES = 8  # distinct ones, that calibration needs. The errors at one time share its luck
MORE_ROWS = "Raise data.split.calibration"


def unfitted_calibrator(schema: ExportSchema, settings: Evaluation, labelled: Rows) -> Calibrator:
    """What a calibration starts from. The `labelled` rows show which class is the rarer."""
    task = task_of(schema)
    column = settings.segment_column
    return Calibrator(
        coverage=settings.coverage,
        target_range=schema.target_range,
        segment_salt=schema.salt_of(column) if column and isinstance(schema, Schema) else None,
        positive=task.positive_class(labelled, settings)
        if isinstance(task, Classification)
        else None,
    )


def fit_calibrator(
    task: Task,
    start: Calibrator,
    settings: Evaluation,
    validation: Validation,
    calibration: HeldOut | None,
    *,
    familiar: HeldOut | None = None,
    novel: HeldOut | None = None,
    more_rows: str = MORE_ROWS,
) -> Calibrator:
    """Fits the temperature on validation rows, and the guarantees on calibration rows.

    Calibration targets take no part in training or in any choice. `start` gives the target's range,
    the positive class, the segments' salt and the measure of unfamiliarity, whose limit comes from
    the `familiar` or else the held-out rows. Any `novel` rows may choose another measure.
    `more_rows` is the advice on how to get more rows.
    """
    calibrator = Calibrator(
        coverage=settings.coverage,
        factor=validation.temperature,
        max_error=settings.max_error,
        unfamiliar_by=start.unfamiliar_by,
        target_range=start.target_range,
        costs=settings.cost_matrix(task.classes or []),
        unit_costs=settings.unit_costs,
        segment_salt=start.segment_salt,
        holds_decision=True,
        positive=start.positive,
    )
    of_targets = []
    for place, of_target in enumerate(validation.of_targets):
        assert isinstance(task, SeveralNumbers)
        before = start.of_targets[place] if start.of_targets else start
        of_targets.append(
            fit_calibrator(
                task.each,
                before.model_copy(update={"target_range": start.target_range}),
                settings,
                replace(of_target, known=before.factor) if validation.known else of_target,
                calibration and by_target(calibration)[place],
                familiar=familiar and by_target(familiar)[place],
                novel=novel and by_target(novel)[place],
                more_rows=more_rows,
            )
        )
    calibrator = calibrator.model_copy(update={"of_targets": of_targets})
    rows = calibration[1] if calibration else None
    too_few = rows is None or not can_bound(len(rows), settings.coverage, rows.group, rows.weight)
    if rows and rows.group is not None:
        too_few |= independent_units(rows.group) < STEADY_GROUPS
    across_folds = validation.out_of_fold and too_few
    untouched = [calibration] if calibration else []
    if bounding_rows := [*(validation.parts if across_folds else ()), *untouched]:
        answers = Validation(bounding_rows).answers(task, calibrator)
        calibrator = stretched(calibrator, answers, validation.in_time)

    zeros = fit_zeros(validation.answers(task, calibrator), start.zeros)
    calibrator = calibrator.model_copy(update={"zeros": zeros})
    shape = fit_shape(validation.answers(task, calibrator))
    scaling = fit_label_scaling(validation.answers(task, calibrator))
    calibrator = calibrator.model_copy(
        update={"shape_before_bound": shape, "label_scaling": scaling}
    )

    held_out_rows = Validation(untouched) if untouched else validation
    ordinary = Validation([familiar]) if familiar else held_out_rows
    calibrator = _with_unfamiliar_limit(calibrator, start.unfamiliar_by, task, ordinary)
    if novel:
        by_total = _with_unfamiliar_limit(calibrator, "total", task, held_out_rows)
        gain = _detection(by_total, task, held_out_rows, novel)
        gain -= _detection(calibrator, task, held_out_rows, novel)
        calibrator = by_total if gain > LEAST_AUROC_GAINED else calibrator

    # Rejection judges the decision, which the steps before it settle.
    for fit in (fit_coverage, fit_quantiles, fit_recall, fit_rejection, fit_jointly):
        of_calibration, of_validation = (
            held_out.answers(task, calibrator) for held_out in (Validation(untouched), validation)
        )
        held_out = HeldOutAnswers(of_validation, of_calibration, validation, across_folds)
        fields, notes = fit(held_out, settings, more_rows)
        calibrator = calibrator.model_copy(update=fields | {"notes": calibrator.notes + notes})
    return _no_narrower(calibrator) if _has_few_times(validation, task) else calibrator


def _has_few_times(validation: Validation, task: Task) -> bool:
    if task.classes or not validation.in_time:
        return False
    times = Rows.joined([rows for _, rows in validation.parts]).time
    return times is not None and len(np.unique(times)) < STEADY_TIMES


def _no_narrower(calibrator: Calibrator) -> Calibrator:
    """Undoes whatever narrows the model's intervals.

    The origins of a short history are far less sure than its end, and would narrow that.
    """
    bound = calibrator.bound and max(calibrator.bound, calibrator.coverage)
    shapes = dict.fromkeys(("shape_before_bound", "shape_after_bound"))
    return calibrator.model_copy(
        update=shapes | {"factor": max(calibrator.factor, 1), "bound": bound}
    )


def _with_unfamiliar_limit(
    calibrator: Calibrator, measure: str, task: Task, ordinary: Validation
) -> Calibrator:
    values = collected(ordinary.answers(task, calibrator), measure)
    # The margin keeps rounding from flagging rows that tie with the limit.
    limit = float(np.quantile(values, 1 - FLAGGED_SHARES[measure], method="higher")) * 1.001
    return calibrator.model_copy(
        update={"unfamiliar_by": measure, "unfamiliar_above": limit or None}
    )


def _detection(calibrator: Calibrator, task: Task, ordinary: Validation, novel: HeldOut) -> float:
    familiar = collected(ordinary.answers(task, calibrator), "novelty")
    return auroc(familiar, task.answers(calibrator, *novel).novelty.numpy())
