"""Scores a predictive distribution row by row, and averages the rows into metrics."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from uqstudy.calibration.calibrator import Calibrator, rejection_score
from uqstudy.calibration.context import NO_CONTEXT, RowContext
from uqstudy.evaluation import metrics
from uqstudy.evaluation.metrics import Values
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

Scores = dict[str, Values]  # a value for each row; names that start with _ are not metrics


def score_rows(
    predictive: Predictive, y: Tensor, calibrator: Calibrator, context: RowContext = NO_CONTEXT
) -> Scores:
    scores: dict[str, Tensor | None] = {"nll": -predictive.log_prob(y)}
    if isinstance(predictive, RealPredictive):
        lower, upper = calibrator.interval(predictive, context)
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
        sets, probs = calibrator.sets(predictive, context), predictive.probs
        scores |= {
            "accuracy": predictive.prediction == y,
            "confidence": predictive.confidence,
            "brier": probs.square().sum(1) - 2 * probs.gather(1, y[:, None])[:, 0] + 1,
            "coverage": sets.gather(1, y[:, None])[:, 0],
            "set_size": sets.sum(1),
            "_prediction": predictive.prediction,
            "_decision": calibrator.decision(predictive),
            "_target": y,
            "_probs": probs,
        }
        if calibrator.costs is not None:
            scores["cost"] = probs.new_tensor(calibrator.costs)[y, calibrator.decision(predictive)]
    scores |= {
        "aleatoric": predictive.aleatoric,
        "epistemic": predictive.epistemic,
        "_doubt": rejection_score(predictive),
        "_error": calibrator.errors(predictive, y),
        "unfamiliar_share": calibrator.unfamiliar(predictive, context),
    }
    if calibrator.max_error is not None:
        scores["_accepted"] = calibrator.accepted(predictive, context)
        scores["_wrong"] = calibrator.wrong(predictive, y)
    return {name: rows.double().numpy() for name, rows in scores.items() if rows is not None}


def summarise(scores: Mapping[str, Values], positive: int | None = None) -> dict[str, float]:
    """`positive` is the class whose recall and the like are wanted. None averages all classes."""
    means = {name: float(rows.mean()) for name, rows in scores.items() if name[0] != "_"}
    if "accuracy" not in scores:
        return {"rmse": rmse(scores["_error"]), **means}
    y, classes = scores["_target"], np.unique(scores["_target"]) if positive is None else [positive]
    each = [
        metrics.one_against_rest(
            y == code, scores["_decision"] == code, scores["_probs"][:, int(code)]
        )
        for code in classes
    ]
    return means | {
        **{name: float(np.mean([own[name] for own in each])) for name in each[0]},
        "ece": metrics.ece(scores["confidence"], scores["accuracy"]),
        "aurc": metrics.aurc(scores["_doubt"], scores["_error"]),
    }


def rmse(errors: Values) -> float:
    return float(np.sqrt(np.square(errors).mean()))
