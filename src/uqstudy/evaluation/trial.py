"""Calibrates one repeat of one method, and scores it on the test rows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqstudy.calibration.policy import HeldOut, Policy, errors, fit_policy
from uqstudy.calibration.settings import Evaluation
from uqstudy.core.model import Model
from uqstudy.core.predictive.predictive import Predictive
from uqstudy.core.predictive.real import RealPredictive
from uqstudy.data.prepared import Part, Prepared
from uqstudy.evaluation.metrics import Values, auroc
from uqstudy.evaluation.scores import Scores, rmse, score_rows, summarise
from uqstudy.evaluation.shift import Shifted

CALIBRATED = "_calibrated"


@dataclass(frozen=True)
class Trial:
    policy: Policy
    validation_nll: Values  # calibrated, for each row
    scores: Scores  # of each test row, as trained and calibrated
    metrics: dict[str, float]
    nll_by_members: dict[int, float]
    by_shift: dict[str, dict[float, float]]  # by kind of shift and metric, then by level
    unfamiliarity: tuple[Values, Values]  # of familiar and of unfamiliar rows
    epistemic_share: float  # of the whole uncertainty, where it is highest


def run_trial(model: Model, data: Prepared, shifted: Shifted, settings: Evaluation) -> Trial:
    validation, (test, y) = (_predict(model, data.parts[name]) for name in ("validation", "test"))
    held_back = data.parts["calibration"]
    calibration = _predict(model, held_back) if len(held_back.y) else None
    policy = fit_policy(validation, calibration, settings)
    as_trained = policy.model_copy(update={"factor": 1.0, "bound": None})
    familiar = model.predict(shifted.x)
    series = {
        kind: {0.0: familiar} | {level: model.predict(x) for level, x in levels.items()}
        for kind, levels in shifted.series.items()
    }
    strangers = {"ood_auroc": [levels[max(levels)] for levels in series.values()]}
    if data.novel is not None:
        strangers["novel_auroc"] = [model.predict(torch.from_numpy(data.novel))]
    scores: Scores = {}
    metrics: dict[str, float] = {}
    for suffix, rules in (("", as_trained), (CALIBRATED, policy)):
        rows = score_rows(rules.calibrate(test), y, rules)
        known = _unfamiliarity([familiar], rules)
        detection = {
            name: auroc(known, _unfamiliarity(own, rules)) for name, own in strangers.items()
        }
        summary = summarise(rows) | detection
        scores |= {name + suffix: values for name, values in rows.items()}
        metrics |= {name + suffix: value for name, value in summary.items()}
    if settings.max_error is not None:
        metrics |= _rejection(policy.calibrate(test), y, policy, settings.max_error)
    return Trial(
        policy=policy,
        validation_nll=-policy.calibrate(validation[0]).log_prob(validation[1]).numpy(),
        scores=scores,
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        nll_by_members=_nll_by_members(test, y),
        by_shift=_quality_by_shift(series, shifted.y),
        unfamiliarity=(
            _unfamiliarity([familiar], as_trained),
            _unfamiliarity(strangers["ood_auroc"], as_trained),
        ),
        epistemic_share=max(_epistemic_share(p) for own in series.values() for p in own.values()),
    )


def _predict(model: Model, part: Part) -> HeldOut:
    return model.predict(torch.from_numpy(part.x)), torch.from_numpy(part.y)


def _rejection(calibrated: Predictive, y: Tensor, policy: Policy, limit: float) -> dict[str, float]:
    accepted = policy.accepted(calibrated)
    wrong = errors(calibrated, y) > (limit if isinstance(calibrated, RealPredictive) else 0)
    return {
        "accepted_share": float(accepted.double().mean()),
        "accepted_error": float(wrong[accepted].double().mean()),
    }


def _nll_by_members(test: Predictive, y: Tensor) -> dict[int, float]:
    counts = np.unique(np.geomspace(1, len(test.weights), 16).round().astype(int)).tolist()
    return {count: -float(test.first(count).log_prob(y).mean()) for count in counts}


def _unfamiliarity(groups: list[Predictive], policy: Policy) -> Values:
    return torch.cat([policy.calibrate(group).unfamiliarity for group in groups]).numpy()


def _quality_by_shift(
    series: dict[str, dict[float, Predictive]], y: Tensor
) -> dict[str, dict[float, float]]:
    found: dict[str, dict[float, float]] = {}
    for kind, levels in series.items():
        for level, predictive in levels.items():
            misses, real = errors(predictive, y).numpy(), isinstance(predictive, RealPredictive)
            quality = {"rmse": rmse(misses)} if real else {"accuracy": 1 - float(misses.mean())}
            for name, value in (quality | {"nll": -float(predictive.log_prob(y).mean())}).items():
                found.setdefault(f"{kind}_{name}", {})[level] = value
    return found


def _epistemic_share(predictive: Predictive) -> float:
    if predictive.epistemic is None:
        return 0.0
    epistemic, aleatoric = float(predictive.epistemic.sum()), float(predictive.aleatoric.sum())
    return epistemic / (epistemic + aleatoric) if epistemic else 0.0
