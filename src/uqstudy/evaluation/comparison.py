"""Evaluates every repeat of every method in the same way, and compares the methods."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from uqstudy.calibration.params import CalibrationParams
from uqstudy.calibration.settings import Evaluation
from uqstudy.config.reserved import BASE
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation import costs
from uqstudy.evaluation.decision import Candidate, decide
from uqstudy.evaluation.gallery import gallery
from uqstudy.evaluation.intervals import difference, margin, rank
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.plot_data import lines_of
from uqstudy.evaluation.prediction_curve import prediction_curve, training_points
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult, evaluate_repeat
from uqstudy.evaluation.results import DataSummary, MethodResults, Results
from uqstudy.evaluation.resuming import load_or_evaluate
from uqstudy.evaluation.shift import shift
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.models.predictor import TrainedMethod
from uqstudy.runtime.progress import Progress
from uqstudy.shipping.export import Export, ExportMetadata

# Members count as collapsed if the epistemic share of their uncertainty stays below this at every
# level of shift. Linear heads, which do collapse, reach 0.03 of the entropy. The limit for real
# targets is far lower, because a target with two modes makes the aleatoric variance very large.
COLLAPSED_BELOW = {"classification": 0.04, "regression": 0.001}


def compare(
    trained: Mapping[str, TrainedMethod],
    data: Prepared,
    settings: Evaluation,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> Results:
    shifted, checkpoints = shift(data, seed), checkpoints or Checkpoints()
    repeat_results: dict[str, list[RepeatResult]] = {key: [] for key in trained}
    repeats = len(trained[BASE].models)
    with Progress("evaluation", "model", repeats, dict.fromkeys(trained, 0)) as progress:
        for key, method in trained.items():
            for repeat, model in enumerate(method.models):
                run = partial(evaluate_repeat, model, data, shifted, settings)
                repeat_results[key].append(load_or_evaluate(checkpoints, f"{key}-{repeat}", run))
                progress.of(key)(repeat + 1)
    latencies = _latencies(trained, repeat_results, data)
    methods = {
        key: _summarise_method(trained[key], repeat_results[key], latencies[key], data)
        for key in trained
    }
    candidates = [
        Candidate(
            key, np.stack([t.validation_nll for t in repeat_results[key]]), own.means, own.bounds
        )
        for key, own in methods.items()
    ]
    ranked = ("nll", "accuracy" if data.schema.classes else "crps")
    decision = decide(candidates, settings.max_latency_ms)
    return Results(
        data=_describe(data, list(shifted.series)),
        settings=settings,
        methods=methods,
        rankings={
            name: rank(
                {key: _rows(own, name) for key, own in repeat_results.items()}, name == "accuracy"
            )
            for name in ranked
        },
        decision=decision,
        gallery=gallery(repeat_results[decision.method or BASE][0], data),
    )


def _latencies(
    trained: Mapping[str, TrainedMethod],
    repeat_results: Mapping[str, list[RepeatResult]],
    data: Prepared,
) -> dict[str, list[float]]:
    exports = [
        Export(
            ExportMetadata(
                method=key, inputs=data.schema, calibrator=result.calibrator, unusual_shares=[]
            ),
            model,
        )
        for key in trained
        for model, result in zip(trained[key].models, repeat_results[key], strict=True)
    ]
    times = iter(costs.latencies_ms(exports, len(exports) // len(trained)))
    return {key: [next(times) for _ in own] for key, own in repeat_results.items()}


def _summarise_method(
    trained: TrainedMethod,
    repeat_results: Sequence[RepeatResult],
    latencies: Sequence[float],
    data: Prepared,
) -> MethodResults:
    model, fixed = trained.models[0], costs.fixed_costs(trained)
    measured = [
        t.metrics | {"latency_ms": ms} for t, ms in zip(repeat_results, latencies, strict=True)
    ]
    margins = {name: margin([m[name] for m in measured if name in m]) for name in measured[0]}
    members = len(model.predict(data.parts["test"].x[:1]).weights)
    share = fmean(result.epistemic_share for result in repeat_results)
    validation = np.stack([result.validation_nll for result in repeat_results])
    gain = difference(_guessing_nll(data)[None], validation)
    return MethodResults(
        kind=trained.kind,
        output=trained.output,
        members=members,
        repeats=[metrics | fixed for metrics in measured],
        margins={name: value for name, value in margins.items() if value is not None},
        validation_nll=float(validation.mean()),
        beats_guessing=gain.mean > gain.over_rows,
        collapsed=members > 1
        and share < COLLAPSED_BELOW["classification" if data.schema.classes else "regression"],
        bounds=CalibrationParams(**repeat_results[0].calibrator.model_dump()),
        class_coverage=_class_coverage(repeat_results, data),
        lines=lines_of(repeat_results),
        curves=trained.history.curves,
        prediction_curve=prediction_curve(model, data),
    )


def _rows(repeat_results: Sequence[RepeatResult], name: str) -> Values:
    return np.stack([result.scores[name] for result in repeat_results])


def _class_coverage(
    repeat_results: Sequence[RepeatResult], data: Prepared
) -> dict[str, list[float]]:
    y = data.parts["test"].y
    covered = [_rows(repeat_results, "coverage" + suffix).mean(0) for suffix in ("", CALIBRATED)]
    return {
        name: [float(rows[y == code].mean()) for rows in covered]
        for code, name in enumerate(data.schema.classes or ())
        if (y == code).any()
    }


def _describe(data: Prepared, shifts: list[str]) -> DataSummary:
    classes, y = data.schema.classes, data.parts["test"].y
    counts = {name: int((y == code).sum()) for code, name in enumerate(classes or ())}
    shape = list(data.parts["test"].x.shape[1:])
    return DataSummary(
        **data.summary.model_dump(),
        target=data.schema.target,
        inputs=list(data.schema.example()),
        image_shape=shape if len(shape) == 3 else None,
        shifts=shifts,
        rows=data.rows,
        test_rows_by_class=counts or None,
        digest=data.digest,
        points=training_points(data),
    )


def _guessing_nll(data: Prepared) -> Values:
    """Each validation row's NLL when the inputs are ignored.

    The guess is the training rows' class shares, or a Gaussian with their mean and variance.
    """
    train, y = data.parts["train"].y, data.parts["validation"].y
    if data.schema.classes:
        counts = np.bincount(train, minlength=len(data.schema.classes)) + 0.5
        return -np.log(counts / counts.sum())[y]
    z = (y - train.mean()) / train.std()
    return z**2 / 2 + np.log(train.std() * np.sqrt(2 * np.pi))
