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
NUMBERS_AT_ONCE = 2**22  # of test rows, so that their count does not decide the memory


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
    policy, validation_nll = _calibrate(model, data, settings)
    rules = {"": policy.model_copy(update={"factor": 1.0, "bound": None}), CALIBRATED: policy}
    scores, nll_by_members = _score(model, data.parts["test"], rules)
    familiar = model.predict(shifted.x)
    series = {
        kind: {0.0: familiar} | {level: model.predict(x) for level, x in levels.items()}
        for kind, levels in shifted.series.items()
    }
    groups = {"known": [familiar], "ood_auroc": [own[max(own)] for own in series.values()]}
    if data.novel is not None:
        groups["novel_auroc"] = [model.predict(torch.from_numpy(data.novel))]
    metrics: dict[str, float] = {}
    unfamiliarity = {}
    for suffix, own in scores.items():
        strangers = {name: _unfamiliarity(group, rules[suffix]) for name, group in groups.items()}
        known = strangers.pop("known")
        unfamiliarity[suffix] = known, strangers["ood_auroc"]
        summary = summarise(own) | {name: auroc(known, rows) for name, rows in strangers.items()}
        metrics |= {name + suffix: value for name, value in summary.items()}
    if settings.max_error is not None:
        metrics |= _rejection(scores[CALIBRATED])
    return Trial(
        policy=policy,
        validation_nll=validation_nll,
        scores={name + suffix: v for suffix, own in scores.items() for name, v in own.items()},
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        nll_by_members=nll_by_members,
        by_shift=_quality_by_shift(series, shifted.y),
        unfamiliarity=unfamiliarity[""],
        epistemic_share=max(_epistemic_share(p) for own in series.values() for p in own.values()),
    )


def _calibrate(model: Model, data: Prepared, settings: Evaluation) -> tuple[Policy, Values]:
    validation, y = _predict(model, data.parts["validation"])
    held_back = data.parts["calibration"]
    calibration = _predict(model, held_back) if len(held_back.y) else None
    policy = fit_policy((validation, y), calibration, settings)
    return policy, -policy.calibrate(validation).log_prob(y).numpy()


def _score(
    model: Model, test: Part, rules: dict[str, Policy]
) -> tuple[dict[str, Scores], dict[int, float]]:
    """Each row's scores under each policy, and the mean NLL of the first few members."""
    members = len(model.weights)
    counts = np.unique(np.geomspace(1, members, 16).round().astype(int)).tolist()
    nlls = dict.fromkeys(counts, 0.0)
    parts: dict[str, list[Scores]] = {suffix: [] for suffix in rules}
    step = max(1, NUMBERS_AT_ONCE // (members * model.design.output.width(model.design.target)))
    for rows in (slice(start, start + step) for start in range(0, len(test.y), step)):
        predictive, y = _predict(model, Part(test.x[rows], test.y[rows]))
        for suffix, policy in rules.items():
            parts[suffix].append(score_rows(policy.calibrate(predictive), y, policy))
        sums = (predictive.member_log_prob(y) + model.weights.log()[:, None]).logcumsumexp(0)
        log_probs = sums - model.weights.cumsum(0).log()[:, None]
        for count in counts:
            nlls[count] -= float(log_probs[count - 1].sum()) / len(test.y)
    joined = {
        suffix: {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for suffix, own in parts.items()
    }
    return joined, nlls


def _predict(model: Model, part: Part) -> HeldOut:
    return model.predict(torch.from_numpy(part.x)), torch.from_numpy(part.y)


def _rejection(scores: Scores) -> dict[str, float]:
    accepted = scores["_accepted"] > 0
    error = float(scores["_wrong"][accepted].mean()) if accepted.any() else math.nan
    return {"accepted_share": float(accepted.mean()), "accepted_error": error}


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
