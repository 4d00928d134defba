"""Evaluates every method in the same way, blends them, compares them and chooses one."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import torch

from uqstudy.calibration.coverage import coverage_by_part
from uqstudy.calibration.settings import Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.details import describe_decisions, gallery, over_time, with_errors
from uqstudy.evaluation.method import EvaluatedMethod, MethodEvaluator
from uqstudy.evaluation.probes import training_points
from uqstudy.evaluation.ranking import Differences
from uqstudy.evaluation.results import BlendPart, Candidate, DataSummary, Results, Teacher
from uqstudy.evaluation.selection import blend_weights, blended, select
from uqstudy.evaluation.shipment import StudyRows
from uqstudy.evaluation.warnings import study_warnings
from uqstudy.files.cache import Cache
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.student import taught
from uqstudy.options import AUTO, BLEND, STUDENT
from uqstudy.runtime.hardware import CPU
from uqstudy.runtime.workers import IN_PROCESS, Workers
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.task import Task


def compare(
    trained: Mapping[str, TrainedMethod],
    data: Prepared,
    settings: Evaluation,
    *,
    seed: int = 0,
    blend: bool = False,
    export: str = AUTO,
    student: bool = False,
    cache: Cache | None = None,
    device: torch.device = CPU,
    workers: Workers = IN_PROCESS,
) -> Results:
    """The first method is the one that the others are compared with.

    `blend`, `export` and `student` are the settings `blend.enabled`, `export.method` and
    `export.student`. The rows need the cells of the columns that `settings` name; see
    `with_columns`.
    """
    rows = StudyRows.of(data, settings, cache := cache or Cache())
    evaluator, trained = MethodEvaluator(rows, seed, cache, device), dict(trained)
    task, methods, parts = task_of(data.schema), evaluator.each(trained, workers), []
    single = list(methods)
    if blend:
        parts = _blend_parts({key: own for key, own in methods.items() if own.candidates}, task)
        trained[BLEND] = blended(parts, trained, data.plan)
        methods[BLEND] = evaluator.evaluated(BLEND, trained[BLEND])

    teacher = None
    if student or (
        settings.max_latency_ms and export == AUTO and _can_have_a_student(trained, data)
    ):
        unhurried = settings.model_copy(update={"max_latency_ms": None})
        best = select(_candidates(methods, None), unhurried, "").method
        key = best if best and export == AUTO else export
        teacher = Teacher(method=key, temperature=methods[key].results.calibrator.factor, seed=seed)
        trained[STUDENT] = taught(trained[key], teacher.temperature, data, seed, cache)
        methods[STUDENT] = evaluator.evaluated(STUDENT, trained[STUDENT])
    candidates = _candidates(methods, settings.max_latency_ms)
    selection = select(
        candidates, settings, f"{'out-of-fold' if data.plan.out_of_fold else 'validation'} loss"
    )
    exported = STUDENT if student else selection.method if export == AUTO else export

    @functools.cache
    def as_shipped(key: str) -> EvaluatedMethod:
        alone = len(trained[key].models) == 1
        return (
            methods[key]
            if alone
            else evaluator.evaluated(key, trained[key], candidates[key].models)
        )

    by_row = {n: {key: own.by_row[n] for key, own in methods.items()} for n in task.terms.ranked}
    rank = Differences(by_row, data.scored.units, data.scored.weight).ranking

    networks = [key for key in single if trained[key].network]
    results = Results(
        data=_described(data, list(evaluator.detection.series), task),
        methods={key: own.results for key, own in methods.items()},
        own_metrics={name: own.better for name, own in settings.metrics.items()},
        settings=settings,
        rankings={metric: rank(metric, single) for metric in task.terms.ranked},
        network_ranking=rank(task.terms.loss, networks or single),
        blend=parts,
        teacher=teacher,
        candidates=candidates,
        selection=selection,
        exported=exported,
        gallery=gallery(
            (as_shipped(exported) if exported else methods[single[0]]).first_scores, data
        ),
    )
    if exported:
        results = _with_shipped(results, as_shipped(exported), data, task)
    if selection.method:
        calibrator = as_shipped(selection.method).results.calibrator
        update = {
            "threshold": calibrator.threshold,
            "notes": study_warnings(results) + calibrator.notes,
        }
        selection = selection.model_copy(update=update)
    return results.model_copy(update={"selection": selection})


def _candidates(
    methods: Mapping[str, EvaluatedMethod], limit: float | None
) -> dict[str, Candidate]:
    """A method ships as the average of its fold models or, if that is too slow, as one of them."""
    return {
        key: next(
            (c for c in own.candidates if c.latency_ms <= (limit or math.inf)), own.candidates[-1]
        )
        for key, own in methods.items()
        if own.candidates
    }


def _can_have_a_student(trained: Mapping[str, TrainedMethod], data: Prepared) -> bool:
    return data.pool.x.ndim == 2 and STUDENT not in map(str.lower, trained)


def _blend_parts(methods: Mapping[str, EvaluatedMethod], task: Task) -> list[BlendPart]:
    weights = blend_weights(
        task.mixture_loss([m.loss_terms for m in methods.values()]), len(methods)
    )
    parts = [
        BlendPart(method=key, weight=float(weight), temperature=own.results.calibrator.factor)
        for (key, own), weight in zip(methods.items(), weights, strict=True)
        if weight
    ]
    return sorted(parts, key=lambda part: -part.weight)


def _with_shipped(
    results: Results, shipped: EvaluatedMethod, data: Prepared, task: Task
) -> Results:
    assert results.exported
    method, scores, settings = shipped.results, shipped.first_scores, results.settings
    latency = results.candidates[results.exported].latency_ms  # which was timed on another call
    metrics = method.repeats[0] | {"latency_ms": latency}
    metrics["model_ms"] = min(metrics.get("model_ms", latency), latency)
    covered = scores["coverage" + CALIBRATED]
    parts = coverage_by_part(
        covered, data.scored, data.schema, settings, method.calibrator, data.summary.dated
    )
    details = {
        "shipped": method.model_copy(update={"repeats": [metrics]}),
        "breakdowns": with_errors(parts, "slice", scores, data),
        "coverages": [coverage for coverage, _ in parts],
        "timeline": over_time(parts, scores, data) if data.summary.time else None,
    }
    if isinstance(task, Classification):
        positive = task.positive_class(data.train, settings)
        details["decisions"] = describe_decisions(scores, method.calibrator, task.classes, positive)
    return results.model_copy(update=details)


def _described(data: Prepared, shifts: list[str], task: Task) -> DataSummary:
    classes, (_, *shape) = data.schema.classes, data.pool.x.shape
    counts = {name: int((data.scored.y == code).sum()) for code, name in enumerate(classes or ())}
    return DataSummary(
        **data.summary.model_dump(),
        task=task.name,
        target=data.schema.target,
        inputs=list(data.schema.example()),
        image_shape=shape if len(shape) == 3 else None,
        encoder=data.schema.encoder,
        encoder_seconds=data.originals.seconds if data.originals else 0.0,
        shifts=shifts,
        rows=data.counts,
        commonest_class=classes[np.bincount(data.train.y, data.train.weight).argmax()]
        if classes
        else None,
        guessing_quality=task.guessing_quality(data.train, data.scored),
        test_rows_by_class=counts,
        digest=data.digest,
        points=training_points(data),
    )
