"""Evaluates every method in the same way, blends them, compares them and chooses one."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from uqstudy.calibration.coverage import coverage_by_part
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.details import describe_decisions, gallery, over_time, with_errors
from uqstudy.evaluation.lineup import Entrant, Lineup
from uqstudy.evaluation.method import EvaluatedMethod, MethodEvaluator
from uqstudy.evaluation.probes import training_points
from uqstudy.evaluation.purposes import Purpose
from uqstudy.evaluation.queries import Queries
from uqstudy.evaluation.ranking import Differences
from uqstudy.evaluation.results import Candidate, DataSummary, Results, Teacher
from uqstudy.evaluation.selection import blend_parts, select
from uqstudy.evaluation.standing import Standing
from uqstudy.evaluation.warnings import study_warnings
from uqstudy.options import AUTO, BLEND, STUDENT
from uqstudy.runtime.progress import Progress
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.task import Task


def compare(
    lineup: Lineup,
    *,
    blend: bool = False,
    export: str = AUTO,
    student: bool = False,
    only_the_export: bool = False,
) -> Results:
    """`blend`, `export` and `student` are `blend.enabled`, `export.method` and `export.student`.

    With `only_the_export`, which `export` must then name, no other method is examined.
    """
    rows, evaluator, entrants = lineup.rows, MethodEvaluator(lineup), dict(lineup.methods)
    data, settings, task = rows.data, rows.settings, rows.task
    standings, methods = _each_method(lineup, evaluator, examined=not only_the_export)
    single, parts, teacher = list(methods) or [export], [], None

    def add(entrant: Entrant) -> None:
        entrants[entrant.key], standings[entrant.key] = entrant, evaluator.standing(entrant)
        methods[entrant.key] = evaluator.evaluated(entrant, standings[entrant.key])

    if blend:
        exportable = {
            k: standings[k] for k, entrant in entrants.items() if entrant.trained.exportable
        }
        parts = blend_parts(exportable, task, settings.tolerance)
        add(lineup.entrant(BLEND, parts))
    if only_the_export and export not in methods:
        shipping = len(entrants[export].trained.shipping(data.plan))
        methods[export] = evaluator.evaluated(entrants[export], standings[export], shipping)
    if student or (
        settings.max_latency_ms and export == AUTO and _can_have_a_student(entrants, data)
    ):
        unhurried = settings.model_copy(update={"max_latency_ms": None})
        best = select(_candidates(methods, None), unhurried, "").method
        key = best if best and export == AUTO else export
        teacher = Teacher(method=key, temperature=standings[key].factor, seed=lineup.recorder.seed)
        add(lineup.entrant(STUDENT, parts, teacher))
    candidates = _candidates(methods, settings.max_latency_ms)
    selection = select(
        candidates, settings, f"{'out-of-fold' if data.plan.out_of_fold else 'validation'} loss"
    )
    exported = STUDENT if student else selection.method if export == AUTO else export

    @functools.cache
    def as_shipped(key: str) -> EvaluatedMethod:
        whole = candidates[key] == methods[key].candidates[0]
        if whole and len(methods[key].results.repeats) == 1:
            return methods[key]
        return evaluator.evaluated(entrants[key], standings[key], candidates[key].models)

    differences = _differences(methods, evaluator.purposes, settings.margin)
    networks = [key for key in single if entrants[key].trained.network]
    familiar = differences.get("familiar")
    results = Results(
        data=_described(data, rows.queries, task),
        methods={key: method.results for key, method in methods.items()},
        own_metrics={name: metric.better for name, metric in settings.metrics.items()},
        settings=settings,
        rankings={purpose: gaps.ranking(single) for purpose, gaps in differences.items()},
        network_ranking=familiar.ranking(networks or single) if familiar else None,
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


def _each_method(
    lineup: Lineup, evaluator: MethodEvaluator, examined: bool
) -> tuple[dict[str, Standing], dict[str, EvaluatedMethod]]:
    """Evaluates the trained methods side by side."""
    methods, cache = lineup.methods, lineup.cache

    def evaluate(key: str) -> tuple[Standing, EvaluatedMethod | None, set[str]]:
        standing = evaluator.standing(methods[key])
        evaluated = evaluator.evaluated(methods[key], standing) if examined else None
        progress.of(key)(1)
        return standing, evaluated, cache.computed

    # What was slow to train is likely slow here too, and should not run on alone at the end.
    keys = sorted(methods, key=lambda key: -methods[key].trained.history.seconds)
    with Progress("evaluation", "method", 1, dict.fromkeys(keys, 0)) as progress:
        outcomes = dict(zip(keys, evaluator.workers.map(evaluate, keys), strict=True))
    standings, results = {}, dict[str, EvaluatedMethod]()
    for key in methods:
        standings[key], evaluated, computed = outcomes[key]
        results |= {key: evaluated} if evaluated else {}
        cache.computed.update(computed)
    return standings, results


def _differences(
    methods: Mapping[str, EvaluatedMethod], purposes: Mapping[str, Purpose], margin: float
) -> dict[str, Differences]:
    """For each purpose that the first method, the base, can be judged by."""
    differences = {}
    for name in next(iter(methods.values())).evidence:
        values = {key: m.evidence[name] for key, m in methods.items() if name in m.evidence}
        differences[name] = Differences(values, purposes[name], margin)
    return differences


def _candidates(
    methods: Mapping[str, EvaluatedMethod], limit: float | None
) -> dict[str, Candidate]:
    """A method ships as the average of its fold models or, if that is too slow, as one of them."""
    candidates = {}
    for key, method in methods.items():
        quick = [form for form in method.candidates if form.latency_ms <= (limit or math.inf)]
        if method.candidates:
            candidates[key] = quick[0] if quick else method.candidates[-1]
    return candidates


def _can_have_a_student(keys: Iterable[str], data: Prepared) -> bool:
    return data.pool.x.ndim == 2 and STUDENT not in map(str.lower, keys)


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


def _described(data: Prepared, queries: Queries, task: Task) -> DataSummary:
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
        shifts=list(queries.shifts),
        judged_shifts=list(queries.judged),
        rows=data.counts,
        commonest_class=classes[np.bincount(data.train.y, data.train.weight).argmax()]
        if classes
        else None,
        guessing_quality=task.guessing_quality(data.train, data.scored),
        test_rows_by_class=counts,
        digest=data.digest,
        points=training_points(data),
    )
