"""The steps of a calibration that follow the temperature. Each gives fields of the `Calibrator`."""

from typing import Any, NamedTuple

import numpy as np

from uqstudy.calibration.calibrator import RecallThreshold
from uqstudy.calibration.correlation import fit_correlation
from uqstudy.calibration.guarantees import ROUNDING, Fitted, fit_bounds
from uqstudy.calibration.quantiles import fit_shape, tied_values
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.thresholds import (
    Outcomes,
    certified_threshold,
    recall_threshold,
    rows_needed,
    rows_needed_for_recall,
)
from uqstudy.calibration.validation import Validation
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Index
from uqstudy.tasks.statistics import Values, Weights, of_rows
from uqstudy.tasks.task import Answers, collected

STEADY_GROUPS = 30  # fewer among the calibration rows give way to the folds


class HeldOutAnswers(NamedTuple):
    """The answers that a step of the calibration is fitted to."""

    of_validation: list[Answers[Any]]
    of_calibration: list[Answers[Any]]  # empty without calibration rows
    validation: Validation
    across_folds: bool  # whether the calibration rows or their groups are too few by themselves

    @property
    def kinds_of_group(self) -> list[bool]:
        """Which values `in_new_group` takes.

        A threshold must hold for each, as a file may have one kind only.
        """
        new = np.concatenate([part.rows.in_new_group for part in self.of_validation])
        kinds: list[bool] = np.unique(new).tolist()
        return kinds


def fit_coverage(rows: HeldOutAnswers, settings: Evaluation, more_rows: str) -> Fitted:
    percent = f"{100 * settings.coverage:g}%"
    if rows.across_folds:
        fields, notes = fit_bounds(
            rows.of_validation + rows.of_calibration, [], settings, more_rows
        )
        groups = Rows.joined([part.rows for part in rows.of_validation + rows.of_calibration]).group
        why = (
            "it was set on out-of-fold rows, which also chose the model. A guarantee takes "
            "untouched rows (data.split.calibration), and about 200 of them to be steady."
        )
        if rows.validation.in_time:
            why = "it was set on the errors after earlier origins, and the future may differ."
        elif groups is not None and (count := len(np.unique(groups))) < 10 * STEADY_GROUPS:
            why = (
                f"it was set across the folds, on {count} groups. It holds on average over new "
                "groups, and any one of them may get far less."
            )
        return fields, [f"The {percent} coverage is approximate: {why}", *notes]
    if not rows.of_calibration:
        return {}, [
            "data.split.calibration is 0, so the guarantees are off: sets and intervals are the "
            "model's own, and no error rate is certified."
        ]
    return fit_bounds(
        rows.of_calibration,
        rows.of_validation if rows.validation.out_of_fold else [],
        settings,
        more_rows,
    )


def fit_quantiles(rows: HeldOutAnswers, settings: Evaluation, more_rows: str) -> Fitted:
    answers = rows.of_validation + rows.of_calibration
    tail = (1 - settings.coverage) / 2
    shape = fit_shape(answers, kept=[tail, 1 - tail])
    return {"shape_after_bound": shape, "tied_values": tied_values(answers)}, []


def fit_jointly(rows: HeldOutAnswers, settings: Evaluation, more_rows: str) -> Fitted:
    return fit_correlation(rows.of_validation + rows.of_calibration)


def fit_rejection(rows: HeldOutAnswers, settings: Evaluation, more_rows: str) -> Fitted:
    """Fits the threshold of `max_error`.

    An unfamiliar row is never accepted, so the error rate is certified on the others.
    """
    if settings.max_error is None or rows.validation.of_targets:  # each of which has its own
        return {}, []

    def outcomes(answers: list[Answers[Any]], new: bool, familiar_only: bool = True) -> Outcomes:
        all_rows = Rows.joined([part.rows for part in answers])
        counted = (~collected(answers, "unfamiliar") | (not familiar_only)) & (
            all_rows.in_new_group == new
        )
        doubt, wrong = (collected(answers, name)[counted] for name in ("doubt", "wrong"))
        return Outcomes(
            doubt, wrong, of_rows(all_rows.group, counted), of_rows(all_rows.weight, counted)
        )

    rate = rows.of_validation[0].task.allowed_error_rate(rows.of_validation[0].calibrator)
    setting = f"evaluation.max_error of {settings.max_error:g}"
    approximate = rows.across_folds or not rows.of_calibration
    thresholds = []
    for new in rows.kinds_of_group:
        tested = outcomes(
            rows.of_validation + rows.of_calibration if approximate else rows.of_calibration, new
        )
        if not len(tested.doubt):
            return {}, ["No calibration row is like the training rows, so no row is accepted."]
        if (
            threshold := certified_threshold(outcomes(rows.of_validation, new, False), tested, rate)
        ) is None:
            break
        thresholds.append(threshold)
    else:
        note = f"{setting} is approximate: its threshold was set on the rows that chose the model."
        return {"threshold": min(thresholds)}, [note] if approximate else []

    unit = "calibration rows" if tested.group is None else "groups"
    needed = rows_needed(tested, rate)
    count = len(tested.doubt if tested.group is None else np.unique(tested.group))
    remedy = "Even the surest rows err more often, so more rows would not help: raise it."
    if needed is not None:
        amount = f"about {needed:,}" if needed > count else "somewhat more"
        remedy = f"That would take {amount} {unit}, and there are {count:,} familiar ones."
    return {}, [f"{setting} cannot be certified at 95% confidence, so no row is accepted. {remedy}"]


def fit_recall(rows: HeldOutAnswers, settings: Evaluation, more_rows: str) -> Fitted:
    """Fits the threshold of `min_recall`.

    Where calibration rows cannot certify it, all held-out rows set it as well as they can.
    """
    classes = rows.of_validation[0].task.classes or []
    if (code := settings.recall_class(classes)) is None:
        return {}, []
    (recall,) = settings.min_recall.values()

    def of_class(answers: list[Answers[Any]], new: bool) -> tuple[Values, Index | None, Weights]:
        if not answers:
            return np.empty(0), None, None
        all_rows = Rows.joined([part.rows for part in answers])
        probabilities = np.concatenate([part.predictive.probs[:, code] for part in answers])
        counted = (all_rows.y == code) & (all_rows.in_new_group == new)
        return (
            probabilities[counted],
            of_rows(all_rows.group, counted),
            of_rows(all_rows.weight, counted),
        )

    tested = [of_class(rows.of_calibration, new) for new in rows.kinds_of_group]
    limits = [
        recall_threshold(chances, recall, groups, weights) for chances, groups, weights in tested
    ]
    certified = [limit for limit in limits if limit is not None]
    if len(certified) == len(limits):
        return {"recall": RecallThreshold(code=code, probability=min(certified))}, []
    class_rows = min(
        len(chances if groups is None else np.unique(groups)) for chances, groups, _ in tested
    )
    unit = "rows" if rows.of_validation[0].rows.group is None else "groups"
    note = (
        f"The recall of {100 * recall:g}% is approximate: it was set on the rows that chose the "
        f"model. To certify it takes {rows_needed_for_recall(recall):,} calibration "
        f"{unit} of the class '{classes[code]}', and there are "
        f"{class_rows:,}. {more_rows}."
    )
    approximate = []
    for new in rows.kinds_of_group:
        chances, groups, weights = of_class(rows.of_validation + rows.of_calibration, new)
        if len(chances):
            lowest = float(chances.min()) * (1 - ROUNDING)
            approximate.append(recall_threshold(chances, recall, groups, weights) or lowest)
    probability = min(approximate, default=0.0)
    return {"recall": RecallThreshold(code=code, probability=probability, certified=False)}, [note]
