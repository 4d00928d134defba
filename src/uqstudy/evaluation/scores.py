"""Scores a predictive distribution row by row, and averages the rows into metrics."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from uqstudy.calibration.calibrator import Calibrator, errors, rejection_score, wrong
from uqstudy.evaluation import metrics
from uqstudy.evaluation.metrics import Values
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

Scores = dict[str, Values]  # a value for each row; names that start with _ are not metrics


def score_rows(predictive: Predictive, y: Tensor, calibrator: Calibrator) -> Scores:
    scores: dict[str, Tensor | None] = {"nll": -predictive.log_prob(y)}
    if isinstance(predictive, RealPredictive):
        lower, upper = calibrator.interval(predictive)
        entropy = predictive.entropy_split()
        scores |= {
            "crps": predictive.crps(y),
            "coverage": (lower <= y) & (y <= upper),
            "interval_width": upper - lower,
            "aleatoric_entropy": entropy.aleatoric,
            "epistemic_entropy": None if predictive.epistemic is None else entropy.epistemic,
            "_pit": predictive.cdf(y),
        }
    else:
        assert isinstance(predictive, ClassPredictive)
        sets, probs = calibrator.sets(predictive), predictive.probs
        scores |= {
            "accuracy": predictive.prediction == y,
            "confidence": predictive.confidence,
            "brier": probs.square().sum(1) - 2 * probs.gather(1, y[:, None])[:, 0] + 1,
            "coverage": sets.gather(1, y[:, None])[:, 0],
            "set_size": sets.sum(1),
            "_prediction": predictive.prediction,
        }
    scores |= {
        "aleatoric": predictive.aleatoric,
        "epistemic": predictive.epistemic,
        "_doubt": rejection_score(predictive),
        "_error": errors(predictive, y),
    }
    if calibrator.max_error is not None:
        scores["_accepted"] = calibrator.accepted(predictive)
        scores["_wrong"] = wrong(predictive, y, calibrator.max_error)
    return {name: rows.double().numpy() for name, rows in scores.items() if rows is not None}


def summarise(scores: Mapping[str, Values]) -> dict[str, float]:
    means = {name: float(rows.mean()) for name, rows in scores.items() if name[0] != "_"}
    if "accuracy" not in scores:
        return {"rmse": rmse(scores["_error"]), **means}
    return means | {
        "ece": metrics.ece(scores["confidence"], scores["accuracy"]),
        "aurc": metrics.aurc(scores["_doubt"], scores["_error"]),
    }


def rmse(errors: Values) -> float:
    return float(np.sqrt(np.square(errors).mean()))
