"""Puts every method through the same trials."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from uqstudy.calibration.bounds import Bounds
from uqstudy.calibration.settings import Evaluation
from uqstudy.checkpoints import Checkpoints
from uqstudy.core.fitting import Fitted
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation import costs
from uqstudy.evaluation.decision import Candidate, decide
from uqstudy.evaluation.findings import DataFindings, Findings, MethodFindings
from uqstudy.evaluation.gallery import gallery
from uqstudy.evaluation.intervals import difference, margin, rank
from uqstudy.evaluation.lines import lines_of
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.portrait import portrait, training_points
from uqstudy.evaluation.resuming import recalled_or_run
from uqstudy.evaluation.shift import shift
from uqstudy.evaluation.trial import CALIBRATED, Trial, run_trial
from uqstudy.keys import BASE
from uqstudy.progress import Progress
from uqstudy.shipping.export import Card, Export

# The epistemic share of the uncertainty, however far the rows are shifted. Linear heads reach
# up to 0.03 of the entropy; a target with two modes leaves sound members little of the variance.
COLLAPSED_BELOW = {"classification": 0.04, "regression": 0.001}


def compare(
    trained: Mapping[str, Fitted],
    data: Prepared,
    settings: Evaluation,
    seed: int,
    checkpoints: Checkpoints | None = None,
) -> Findings:
    shifted, checkpoints = shift(data, seed), checkpoints or Checkpoints()
    trials: dict[str, list[Trial]] = {key: [] for key in trained}
    repeats = len(trained[BASE].models)
    with Progress("evaluation", "model", repeats, dict.fromkeys(trained, 0)) as progress:
        for key, fitted in trained.items():
            for repeat, model in enumerate(fitted.models):
                run = partial(run_trial, model, data, shifted, settings)
                trials[key].append(recalled_or_run(checkpoints, f"{key}-{repeat}", run))
                progress.of(key)(repeat + 1)
    latencies = _latencies(trained, trials, data)
    methods = {key: _sum_up(trained[key], trials[key], latencies[key], data) for key in trained}
    candidates = [
        Candidate(key, np.stack([t.validation_nll for t in trials[key]]), own.means, own.bounds)
        for key, own in methods.items()
    ]
    ranked = ("nll", "accuracy" if data.schema.classes else "crps")
    decision = decide(candidates, settings.max_latency_ms)
    return Findings(
        data=_describe(data, list(shifted.series)),
        settings=settings,
        methods=methods,
        rankings={
            name: rank({key: _rows(own, name) for key, own in trials.items()}, name == "accuracy")
            for name in ranked
        },
        decision=decision,
        gallery=gallery(trials[decision.method or BASE][0], data),
    )


def _latencies(
    trained: Mapping[str, Fitted], trials: Mapping[str, list[Trial]], data: Prepared
) -> dict[str, list[float]]:
    exports = [
        Export(Card(method=key, inputs=data.schema, policy=trial.policy, unusual_shares=[]), model)
        for key in trained
        for model, trial in zip(trained[key].models, trials[key], strict=True)
    ]
    times = iter(costs.latencies_ms(exports, len(exports) // len(trained)))
    return {key: [next(times) for _ in own] for key, own in trials.items()}


def _sum_up(
    fitted: Fitted, trials: Sequence[Trial], latencies: Sequence[float], data: Prepared
) -> MethodFindings:
    model, fixed = fitted.models[0], costs.fixed_costs(fitted)
    measured = [t.metrics | {"latency_ms": ms} for t, ms in zip(trials, latencies, strict=True)]
    margins = {name: margin([m[name] for m in measured if name in m]) for name in measured[0]}
    members, share = len(model.weights), fmean(trial.epistemic_share for trial in trials)
    validation = np.stack([trial.validation_nll for trial in trials])
    gain = difference(_guessing_nll(data)[None], validation)
    return MethodFindings(
        kind=model.design.method.kind,
        output=model.design.output.kind,
        members=members,
        repeats=[metrics | fixed for metrics in measured],
        margins={name: value for name, value in margins.items() if value is not None},
        validation_nll=float(validation.mean()),
        beats_guessing=gain.mean > gain.over_rows,
        collapsed=members > 1 and share < COLLAPSED_BELOW[model.design.target.task],
        bounds=Bounds(**trials[0].policy.model_dump()),
        class_coverage=_class_coverage(trials, data),
        lines=lines_of(trials),
        curves=fitted.record.curves,
        portrait=portrait(model, data),
    )


def _rows(trials: Sequence[Trial], name: str) -> Values:
    return np.stack([trial.scores[name] for trial in trials])


def _class_coverage(trials: Sequence[Trial], data: Prepared) -> dict[str, list[float]]:
    y = data.parts["test"].y
    covered = [_rows(trials, "coverage" + suffix).mean(0) for suffix in ("", CALIBRATED)]
    return {
        name: [float(rows[y == code].mean()) for rows in covered]
        for code, name in enumerate(data.schema.classes or ())
        if (y == code).any()
    }


def _describe(data: Prepared, shifts: list[str]) -> DataFindings:
    classes, y = data.schema.classes, data.parts["test"].y
    counts = {name: int((y == code).sum()) for code, name in enumerate(classes or ())}
    shape = list(data.parts["test"].x.shape[1:])
    return DataFindings(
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
    """Of each validation row, under the training rows' class shares or a Gaussian like them."""
    train, y = data.parts["train"].y, data.parts["validation"].y
    if data.schema.classes:
        counts = np.bincount(train, minlength=len(data.schema.classes)) + 0.5
        return -np.log(counts / counts.sum())[y]
    z = (y - train.mean()) / train.std()
    return z**2 / 2 + np.log(train.std() * np.sqrt(2 * np.pi))
