"""Evaluates every method in the same way, blends them, compares them and chooses one."""

from collections.abc import Iterable, Mapping

import numpy as np

from uqstudy.calibration.coverage import coverage_by_part
from uqstudy.data.prepared import Prepared
from uqstudy.data.tables.schema import Schema
from uqstudy.evaluation.contest import Contest
from uqstudy.evaluation.details import describe_decisions, gallery, with_errors
from uqstudy.evaluation.lineup import Lineup
from uqstudy.evaluation.method import EvaluatedMethod
from uqstudy.evaluation.probes import training_points
from uqstudy.evaluation.ranking import Differences
from uqstudy.evaluation.results import DataSummary, Form, Results
from uqstudy.evaluation.selection import usable
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.evaluation.timeline import over_time
from uqstudy.evaluation.verdicts import Purpose
from uqstudy.evaluation.warnings import study_warnings
from uqstudy.options import AUTO, STUDENT
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.intervals import margin
from uqstudy.tasks.metrics import CALIBRATED, SPARSE
from uqstudy.tasks.statistics import mean


def compare(
    lineup: Lineup,
    *,
    blend: bool = False,
    export: str = AUTO,
    student: bool = False,
    only_the_export: bool = False,
) -> Results:
    """Evaluates a lineup, and chooses what to ship.

    `blend`, `export` and `student` are `blend.enabled`, `export.method` and `export.student`.

    With `only_the_export`, which `export` must then name, no other method is examined.
    """
    contest = Contest(lineup, examined=not only_the_export)
    settings = lineup.rows.settings
    single_methods = list(contest.methods) or [export]
    if blend:
        contest.add_blend()
    if only_the_export:
        contest.examine(export)
    has_latency_limit = settings.max_latency_ms and export == AUTO
    if student or (has_latency_limit and _can_have_a_student(contest.entrants, lineup.rows.data)):
        contest.add_student(teacher=export)
    return _results(contest, single_methods, STUDENT if student else export)


def _results(contest: Contest, single_methods: list[str], export: str) -> Results:
    """Gathers the contest's results.

    The `single_methods` compete for the best. `export` names what ships, or is `AUTO`.
    """
    rows = contest.lineup.rows
    settings = contest.settings
    methods = contest.methods
    choice = contest.deciding_choice()
    purposes = contest.evaluator.purposes
    selection = choice.selection("out-of-fold" if rows.data.plan.out_of_fold else "validation")
    exported = selection.method if export == AUTO else export
    forms: dict[str, Form] = dict([choice.winner] if choice.winner else [])
    if export != AUTO:
        forms[export] = usable(methods[export].forms, settings.max_latency_ms)[-1]
    as_shipped = {key: contest.averaged(key, form.models) for key, form in forms.items()}

    differences = _differences(methods, purposes, settings.margin)
    networks = [key for key in single_methods if methods[key].results.network]
    familiar = differences.get("familiar")
    winners = {purpose: contest.choice(purpose).winner for purpose in purposes}
    shown_method = as_shipped[exported] if exported else methods[single_methods[0]]
    results = Results(
        data=_described(rows),
        methods={key: method.results for key, method in methods.items()},
        own_metrics={name: metric.better for name, metric in settings.metrics.items()},
        settings=settings,
        rankings={purpose: gaps.ranking(single_methods) for purpose, gaps in differences.items()},
        network_ranking=familiar.ranking(networks or single_methods) if familiar else None,
        blend=contest.blend,
        teacher=contest.teacher,
        rated_forms=choice.shown,
        choices={purpose: winner.key for purpose, winner in winners.items() if winner},
        selection=selection,
        exported=exported,
        gallery=gallery(shown_method.first_scores, rows.data),
    )
    if exported:
        gaps = differences.get(settings.purpose)
        results = _with_shipped(results, as_shipped[exported], forms[exported], gaps, rows)
    if selection.method:
        calibrator = as_shipped[selection.method].results.calibrator
        notes = study_warnings(results) + calibrator.notes
        selection = selection.model_copy(update={"threshold": calibrator.threshold, "notes": notes})
    return results.model_copy(update={"selection": selection})


def _differences(
    methods: Mapping[str, EvaluatedMethod], purposes: Mapping[str, Purpose], negligible: float
) -> dict[str, Differences]:
    """The methods' differences for each purpose that the base can be judged by."""
    differences = {}
    for name in next(iter(methods.values())).evidence:
        values = {
            key: method.evidence[name] for key, method in methods.items() if name in method.evidence
        }
        differences[name] = Differences(values, purposes[name], negligible)
    return differences


def _can_have_a_student(keys: Iterable[str], data: Prepared) -> bool:
    return data.pool.x.ndim == 2 and not data.schema.targets and STUDENT not in map(str.lower, keys)


def _with_shipped(
    results: Results,
    shipped: EvaluatedMethod,
    form: Form,
    gaps: Differences | None,
    rows: StudyRows,
) -> Results:
    """Adds the details of the model that ships. `gaps` are for the purpose that decides."""
    method = shipped.results
    scores = shipped.first_scores
    settings = results.settings
    data = rows.data
    task = rows.task
    test = rows.data.scored
    latency = form.latency_ms  # which was timed on other calls
    metrics = method.repeats[0] | {"latency_ms": latency}
    metrics["model_ms"] = min(metrics.get("model_ms", latency), latency)
    covered = scores["coverage" + CALIBRATED]
    parts = coverage_by_part(
        covered, data.scored, data.schema, settings, method.calibrator, data.summary.dated
    )
    calibrated = {
        name.removesuffix(CALIBRATED): scores[name] for name in scores if name.endswith(CALIBRATED)
    }
    gain = task.gain_over_guessing(calibrated, data.train, test)
    evidence = shipped.evidence.get(settings.purpose)
    details: dict[str, object] = {
        "shipped_form": Form(
            models=form.models, latency_ms=latency, predict_cost=form.predict_cost
        ),
        "export_from_base": gaps.from_base(evidence) if gaps and evidence is not None else None,
        "export_beats_guessing": mean(gain, test.weight)
        > (margin(gain, test.units, test.weight) or 0),
        "shipped": method.model_copy(update={"repeats": [metrics]}),
        "breakdowns": with_errors(parts, "slice", scores, data),
        "by_group": next(iter(with_errors(parts, "groups", scores, data).values()), []),
        "coverages": [coverage for coverage, _ in parts],
        "timeline": over_time(parts, scores, data) if data.summary.time else None,
    }
    if isinstance(task, Classification):
        positive = task.positive_class(data.train, settings)
        details["decisions"] = describe_decisions(scores, method.calibrator, task.classes, positive)
    return results.model_copy(update=details)


def _described(rows: StudyRows) -> DataSummary:
    data = rows.data
    queries = rows.queries
    task = rows.task
    classes = data.schema.classes
    shape = list(data.pool.x.shape[1:])
    counts = {name: int((data.scored.y == code).sum()) for code, name in enumerate(classes or ())}
    return DataSummary(
        **data.summary.model_dump(),
        task=task.name,
        target=data.schema.target,
        targets=data.schema.targets,
        ordered=data.schema.ordered,
        inputs=list(data.schema.example()),
        forecast_inputs=len(data.schema.copied) if isinstance(data.schema, Schema) else 0,
        image_shape=shape if len(shape) == 3 else None,
        encoder=data.schema.encoder,
        encoder_seconds=data.originals.seconds if data.originals else 0.0,
        shifts=list(queries.shifts),
        judged_shifts=[*queries.judged, SPARSE],
        familiar_rows=sum(len(queries.sets[name]) for name in rows.untouched),
        rows=data.counts,
        commonest_class=classes[np.bincount(data.train.y, data.train.weight).argmax()]
        if classes
        else None,
        guessing_quality=task.guessing_quality(data.train, data.scored),
        test_rows_by_class=counts,
        digest=data.digest,
        points=training_points(data),
    )
