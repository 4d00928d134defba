"""Calibrates and scores one method, without regard to any other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from uqstudy.calibration.settings import FOR_THE_EXPORT
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.evaluation.costs import PredictionTimer, fixed_costs, predict_cost
from uqstudy.evaluation.probes import prediction_curve
from uqstudy.evaluation.repeat import DetectionRows, RepeatResult, evaluate_repeat
from uqstudy.evaluation.results import Candidate, Line, MethodResults, line
from uqstudy.evaluation.shipment import StudyRows
from uqstudy.files.cache import Cache
from uqstudy.files.hashes import hash_of
from uqstudy.models.blend import average
from uqstudy.models.predictor import TrainedMethod
from uqstudy.options import BLEND, Options
from uqstudy.runtime.hardware import CPU
from uqstudy.runtime.progress import Progress
from uqstudy.runtime.workers import Workers
from uqstudy.shipping.export import Export
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import (
    StandardError,
    combined_margin,
    margin,
    mean,
    risks,
    standard_error,
)
from uqstudy.tasks.task import Answers, Scores, Task, collected, joined

USEFUL_AUROC = 0.6  # of a disagreement that, however small, still detects shifted rows
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class EvaluatedMethod(Options):
    """All that the comparison needs of one row of the report. It holds no model."""

    results: MethodResults
    loss_terms: Scores  # see `Task.loss_terms`
    by_row: Scores  # the metrics that methods are ranked by, each (repeats, test rows)
    first_scores: Scores  # of the first repeat, for each test row
    candidates: list[Candidate]  # the forms in which it could ship, the preferred one first


class MethodEvaluator:
    def __init__(self, rows: StudyRows, seed: int, cache: Cache, device: torch.device) -> None:
        self.rows, self.data, self.cache, self.device = rows, rows.data, cache, device
        self.detection = DetectionRows(rows.data, rows.detector, seed)
        self.timer = PredictionTimer(rows)
        parts = (self.data.pool, self.data.calibration, self.data.test)
        named = rows.settings.segment_column
        beside = [(own.number, own.cells.get(named or "")) for own in parts]
        settings = rows.settings.model_dump(exclude=FOR_THE_EXPORT)
        self.inputs = hash_of(seed, self.data.digest, self.data.schema, settings, beside)

    def each(
        self, trained: Mapping[str, TrainedMethod], workers: Workers
    ) -> dict[str, EvaluatedMethod]:
        """Evaluates these methods side by side."""

        def evaluate(key: str) -> tuple[EvaluatedMethod, set[str]]:
            evaluated = self.evaluated(key, trained[key])
            progress.of(key)(1)
            return evaluated, self.cache.computed

        # What was slow to train is likely slow here too, and should not run on alone at the end.
        keys = sorted(trained, key=lambda key: -trained[key].history.seconds)
        with Progress("evaluation", "method", 1, dict.fromkeys(keys, 0)) as progress:
            found = dict(zip(keys, workers.map(evaluate, keys), strict=True))
        self.cache.computed.update(*(computed for _, computed in found.values()))
        return {key: found[key][0] for key in trained}

    def evaluated(
        self, name: str, trained: TrainedMethod, averaged: int | None = None
    ) -> EvaluatedMethod:
        """Evaluates each repeat or, as one model, the average of the first `averaged` folds.

        The blend has no repeats, so by default it is the average of all its folds.
        """
        usual = len(trained.models) if trained.kind == BLEND else None
        averaged = averaged or usual
        entry = name if averaged == usual else f"{name}.shipped"
        key = hash_of(self.inputs, trained.version, averaged)
        compute = partial(self._evaluate, name, entry, key, trained, averaged)
        evaluated = self.cache.value(entry, key, EvaluatedMethod, compute)
        self.cache.forget(f"{entry}.repeats")
        return evaluated

    def _evaluate(
        self, name: str, entry: str, key: str, trained: TrainedMethod, averaged: int | None
    ) -> EvaluatedMethod:
        rows, plan = self.rows, self.data.plan
        on_device = trained.on(self.device)
        validation = rows.validation(on_device.fold_models(plan))
        # Without folds, all repeats have the same validation rows, and each its own predictions.
        scored = (
            [slice(averaged)] if averaged else [slice(n, n + 1) for n in range(len(trained.models))]
        )
        validations = [
            validation
            if plan.out_of_fold or not own.start
            else rows.validation(on_device.models[own])
            for own in scored
        ]

        def repeat(number: int) -> RepeatResult:
            export = rows.calibrated(name, on_device.models[scored[number]], validations[number])
            return evaluate_repeat(export, rows, self.detection)

        repeats = [  # each is kept, so that an interrupted evaluation goes on from there
            self.cache.value(f"{entry}.repeats/{n}", key, RepeatResult, partial(repeat, n))
            for n in range(len(scored))
        ]
        exports = [
            rows.export(name, average(trained.models[own]).on(CPU), result.calibrator)
            for own, result in zip(scored, repeats, strict=True)
        ]
        task = exports[0].task
        held_out = [
            own.answers(task, r.calibrator) for own, r in zip(validations, repeats, strict=True)
        ]
        loss_terms = joined(list(map(task.loss_terms, held_out[0])))
        loss = task.mixture_loss([loss_terms])(np.ones(1))
        results = self._summarised(key, trained, averaged or 1, repeats, exports, held_out, loss)

        def candidate(models: int) -> Candidate:
            export = replace(exports[0], model=average(trained.models[:models]).on(CPU))
            times = results.means if models == (averaged or 1) else self.timer.one_row(export)
            encoder, cost = self.data.schema.encoder, predict_cost(export, self.data.scored)
            latency = times["latency_ms"] + (encoder.latency_ms if encoder else 0.0)
            return Candidate(models=models, loss=loss, latency_ms=latency, predict_cost=cost)

        forms = dict.fromkeys([len(trained.shipping(plan)), 1]) if trained.exportable else ()
        return EvaluatedMethod(
            results=results,
            loss_terms=loss_terms,
            by_row={n: np.stack([own.scores[n] for own in repeats]) for n in task.terms.ranked},
            first_scores=repeats[0].scores,
            candidates=list(map(candidate, forms)),
        )

    def _summarised(
        self,
        key: str,
        trained: TrainedMethod,
        models: int,
        repeats: list[RepeatResult],
        exports: list[Export],
        held_out: list[list[Answers[Any]]],
        loss: float,
    ) -> MethodResults:
        """`held_out` holds each repeat's calibrated answers for its validation rows."""
        first, task = exports[0], exports[0].task
        measured = [
            r.metrics | self.timer.one_row(own) for r, own in zip(repeats, exports, strict=True)
        ]
        margins = {
            name: combined_margin(
                standard_error([own[name] for own in measured if name in own]),
                _error_over_rows(name, repeats, self.data.scored),
            )
            for name in measured[0]
        }
        shared = fixed_costs(trained, first, models, self.data.scored) | self.timer.many_rows(first)
        shared["validation_loss"] = loss
        members = int(repeats[0].curves["members"][0, -1])
        agreeing = fmean(own.epistemic_share for own in repeats) < task.terms.collapsed_below
        detecting = fmean(own.metrics["ood_auroc"] for own in repeats) > USEFUL_AUROC
        nll = np.mean([collected(own, "nll") for own in held_out], 0)
        rows = Rows.joined([own.rows for own in held_out[0]])
        gain = task.guessing_nll(self.data.train, rows) - nll
        return MethodResults(
            kind=trained.kind,
            network=trained.network,
            output=trained.output,
            members=members,
            version=key,
            repeats=[metrics | shared for metrics in measured],
            margins={name: value for name, value in margins.items() if value is not None},
            validation_nll=mean(nll, rows.weight),
            beats_guessing=mean(gain, rows.weight) > (margin(gain, rows.group, rows.weight) or 0),
            collapsed=trained.network and members > 1 and agreeing and not detecting,
            calibrators=[own.calibrator for own in repeats],
            class_coverage=_class_coverage(repeats, self.data),
            lines=_lines(repeats, task),
            curves=trained.history.curves,
            tuned=trained.history.tuned,
            trials=trained.history.trials,
            prediction_curve=prediction_curve(first.model, self.data),
        )


def _error_over_rows(
    name: str, repeats: Sequence[RepeatResult], test: Rows
) -> StandardError | None:
    """How far a metric's mean over the repeats would differ on other test rows."""
    if name in repeats[0].scores:
        return standard_error(
            np.mean([own.scores[name] for own in repeats], 0), test.units, test.weight
        )
    if blocks := [own.without_blocks[name] for own in repeats if own.without_blocks.get(name)]:
        return standard_error((len(blocks[0]) - 1) * np.mean(blocks, 0))
    return None


def _class_coverage(repeats: Sequence[RepeatResult], data: Prepared) -> dict[str, list[float]]:
    y, names = data.scored.y, ("coverage", "coverage" + CALIBRATED)
    covered = [np.mean([own.scores[name] for own in repeats], 0) for name in names]
    return {
        name: [mean(rows[y == code], data.scored.weights[y == code]) for rows in covered]
        for code, name in enumerate(data.schema.classes or ())
        if (y == code).any()
    }


def _lines(repeats: Sequence[RepeatResult], task: Task) -> dict[str, Line]:
    """The numbers behind the figures, over all repeats."""
    lines = {n: line(*np.mean([own.curves[n] for own in repeats], 0)) for n in repeats[0].curves}
    shares, each = np.linspace(0.02, 1, 99), (own.scores for own in repeats)
    risk = [risks(own["_unsure"], own["_error"], shares, own["_weight"]) for own in each]
    lines["risk"] = line(shares, np.mean(risk, 0))
    for name, values in joined([own.uncertainties for own in repeats]).items():
        lines[name] = line(QUANTILES, np.quantile(values, QUANTILES))
    pooled = joined([own.scores for own in repeats])
    for suffix in ("", CALIBRATED):
        scores = {n.removesuffix(suffix): own for n, own in pooled.items() if n.endswith(suffix)}
        curves = task.calibration_curves(scores, len(repeats))
        lines |= {name + suffix: line(*own) for name, own in curves.items()}
    return lines
