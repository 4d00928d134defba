"""Calibrates one repeat of one method, and scores it on the test rows."""

import math
from dataclasses import dataclass

import numpy as np

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import Validation
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.robustness import DetectionRows, ShiftedPredictions
from uqstudy.evaluation.scores import Scores, score_rows, summarise
from uqstudy.evaluation.study_rows import Rows, StudyRows
from uqstudy.models.predictor import Predictor

CALIBRATED = "_calibrated"
PARAMS_AT_ONCE = 2**22  # test rows are scored in chunks of this size, which bounds the memory


@dataclass(frozen=True)
class RepeatResult:
    calibrator: Calibrator
    validation_nll: Values  # calibrated, for each row
    scores: Scores  # of each test row, as trained and calibrated
    metrics: dict[str, float]
    nll_by_members: dict[int, float]
    by_shift: dict[str, dict[float, float]]  # by kind of shift and metric, then by level
    unfamiliarity: tuple[Values, Values]  # of familiar and of unfamiliar rows
    epistemic_share: float  # of the whole uncertainty, where it is highest


def evaluate_repeat(
    model: Predictor, validation: Validation, rows: StudyRows, detection: DetectionRows
) -> RepeatResult:
    calibrator, positive = (
        rows.calibrate(model, validation),
        positive_class(rows.data, rows.settings),
    )
    uncalibrated = calibrator.uncalibrated()
    variants = {"": uncalibrated, CALIBRATED: calibrator}  # by the suffix of their metrics
    scores, nll_by_members = _score(model, rows.parts["test"], variants)
    under_shift = ShiftedPredictions(model, detection)
    metrics = {
        name + suffix: value
        for suffix, variant in variants.items()
        for name, value in (
            summarise(scores[suffix], positive) | under_shift.aurocs(variant)
        ).items()
    }
    if calibrator.max_error is not None:
        metrics |= _rejection(scores[CALIBRATED])
    for own in scores.values():  # of all classes' probabilities, the figures need only one
        if (probs := own.pop("_probs", None)) is not None and positive is not None:
            own["_positive"] = probs[:, positive].copy()
    return RepeatResult(
        calibrator=calibrator,
        validation_nll=validation.nll.numpy(),
        scores={name + suffix: v for suffix, own in scores.items() for name, v in own.items()},
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        nll_by_members=nll_by_members,
        by_shift=under_shift.quality(uncalibrated),
        unfamiliarity=under_shift.unfamiliarity(uncalibrated),
        epistemic_share=under_shift.epistemic_share(),
    )


def positive_class(data: Prepared, settings: Evaluation) -> int | None:
    """The class to detect: that of `min_recall` or, of two, the costlier to miss or the rarer."""
    classes = data.schema.classes or []
    if settings.min_recall or len(classes) != 2:
        return settings.recall_class(classes)
    costs, counts = settings.cost_matrix(classes), np.bincount(data.parts["train"].y, minlength=2)
    return max((1, 0), key=lambda code: (costs[code][1 - code] if costs else 0, -counts[code]))


def _score(
    model: Predictor, test: Rows, variants: dict[str, Calibrator]
) -> tuple[dict[str, Scores], dict[int, float]]:
    """Returns each row's scores under each calibrator, and the NLL of the first k members, by k."""
    probe = model.predict(test.part.x[:1])
    weights, members = probe.weights, len(probe.weights)
    counts = np.unique(np.geomspace(1, members, 16).round().astype(int)).tolist()
    nlls = dict.fromkeys(counts, 0.0)
    parts: dict[str, list[Scores]] = {suffix: [] for suffix in variants}
    step = max(1, PARAMS_AT_ONCE // probe.params_per_row)
    for rows in test.chunks(step):
        predictive, y = rows.predict(model)
        for suffix, calibrator in variants.items():
            parts[suffix].append(
                score_rows(calibrator.calibrate(predictive), y, calibrator, rows.context)
            )
        sums = (predictive.member_log_prob(y) + weights.log()[:, None]).logcumsumexp(0)
        log_probs = sums - weights.cumsum(0).log()[:, None]
        for count in counts:
            nlls[count] -= float(log_probs[count - 1].sum()) / len(test)
    joined = {
        suffix: {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for suffix, own in parts.items()
    }
    return joined, nlls


def _rejection(scores: Scores) -> dict[str, float]:
    accepted = scores["_accepted"] > 0
    error = float(scores["_wrong"][accepted].mean()) if accepted.any() else math.nan
    return {"accepted_share": float(accepted.mean()), "accepted_error": error}
