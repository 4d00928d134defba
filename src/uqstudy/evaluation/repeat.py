"""Scores one calibrated model: on the test rows, under shift, and at noticing unfamiliar rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Calibrator
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.evaluation.probes import shift
from uqstudy.evaluation.shipment import StudyRows
from uqstudy.options import Options
from uqstudy.shipping.export import Export
from uqstudy.tasks.metrics import CALIBRATED, detection
from uqstudy.tasks.statistics import Values, auroc
from uqstudy.tasks.task import Answers, Scores, collected, joined

FAMILIAR = "familiar"


class DetectionRows:
    """The rows that test detection, with the scores that depend on no model.

    `ood` rows are at the highest level of each shift, `shuffled` ones have columns that do not go
    together, and `novel` ones are of held-out classes or from `unfamiliar_path`.
    """

    def __init__(self, data: Prepared, detector: NoveltyDetector, seed: int) -> None:
        shifted = shift(data, seed)

        def scored(x: NDArray[Any], y: NDArray[Any] | None = shifted.y) -> Rows:
            return detector.scored(Rows.of(x, y, status=data.schema.status(x)))

        self.series = {
            kind: {level: scored(x) for level, x in levels.items()}
            for kind, levels in shifted.series.items()
        }
        others = {FAMILIAR: shifted.x, "shuffled": shifted.shuffled, "novel": data.novel}
        self.others = {name: scored(x, None) for name, x in others.items() if x is not None}
        self.others[FAMILIAR] = replace(self.others[FAMILIAR], y=shifted.y)
        highest = [levels[max(levels)] for levels in self.series.values()]
        self.distances = {
            name: np.concatenate([detector.distance(rows.x) for rows in own])
            for name, own in (
                {n: [own] for n, own in self.others.items()} | {"ood": highest}
            ).items()
        }


class ShiftedAnswers:
    """One model's uncalibrated answers for the `DetectionRows`."""

    def __init__(self, export: Export, rows: DetectionRows) -> None:
        answers = export.changed(calibrator=export.metadata.calibrator.uncalibrated()).answers
        others = {name: list(answers(own)) for name, own in rows.others.items()}
        self.series = {
            kind: {0.0: others[FAMILIAR]}
            | {level: list(answers(own)) for level, own in levels.items()}
            for kind, levels in rows.series.items()
        }
        highest = [own for levels in self.series.values() for own in levels[max(levels)]]
        self.sets, self.distances = {"ood": highest} | others, rows.distances

    def aurocs(self, calibrator: Calibrator) -> dict[str, float]:
        """How well each score tells each kind of unfamiliar row from the familiar ones."""
        scores = {
            name: joined([_scores(replace(own, calibrator=calibrator)) for own in chunks])
            | {"distance": self.distances[name]}
            for name, chunks in self.sets.items()
        }
        familiar = scores.pop(FAMILIAR)
        return {
            detection(name, score).name: auroc(familiar[score], values)
            for name, own in scores.items()
            for score, values in own.items()
        }

    def uncertainties(self) -> dict[str, Values]:
        sets = {"familiar": self.sets[FAMILIAR], "unfamiliar": self.sets["ood"]}
        return {name: collected(own, "uncertainty") for name, own in sets.items()}

    def quality(self) -> dict[str, Values]:
        """The levels of each shift, with the NLL and the accuracy or RMSE at each: (2, levels)."""
        task, curves = self.sets[FAMILIAR][0].task, {}
        for kind, levels in self.series.items():
            quality = [task.quality(collected(own, "errors")) for own in levels.values()]
            nll = [collected(own, "nll").mean() for own in levels.values()]
            curves[f"shift_{kind}_{task.terms.quality}"] = np.array([list(levels), quality])
            curves[f"shift_{kind}_nll"] = np.array([list(levels), nll])
        return curves

    def epistemic_share(self) -> float:
        """The epistemic share of the total uncertainty, at the level where it is highest."""
        every = (own for levels in self.series.values() for own in levels.values())
        scores = [joined(list(map(_scores, own))) for own in every]
        parts = [(np.sum(own.get("epistemic", 0)), own["total"].sum()) for own in scores]
        return max(float(epistemic / total) if epistemic else 0.0 for epistemic, total in parts)


def _scores(answers: Answers[Any]) -> Scores:
    """Returns the model's scores of unfamiliarity. A single member has no epistemic one."""
    epistemic, total = answers.predictive.epistemic, answers.predictive.aleatoric
    scores = {
        "": answers.uncertainty,
        "total": total if epistemic is None else total + epistemic,
        "epistemic": epistemic,
        "shipped": answers.novelty,
    }
    return {name: values.numpy() for name, values in scores.items() if values is not None}


class RepeatResult(Options):
    calibrator: Calibrator
    scores: Scores  # of each test row, as trained and calibrated
    metrics: dict[str, float]
    curves: dict[str, Any]  # arrays of x and y (2, points), which are averaged over the repeats
    uncertainties: dict[str, Any]  # of the familiar and of the unfamiliar rows
    epistemic_share: float  # of the whole uncertainty, where it is highest


def evaluate_repeat(export: Export, rows: StudyRows, detection: DetectionRows) -> RepeatResult:
    calibrator, test = export.metadata.calibrator, rows.data.scored
    variants = {"": calibrator.uncalibrated(), CALIBRATED: calibrator}  # by their metrics' suffix
    chunks: dict[str, list[Scores]] = {suffix: [] for suffix in variants}
    nll_by_members = np.zeros(1)
    for answers in export.answers(test):
        nll_by_members = nll_by_members + _nll_of_first_members(answers) / len(test)
        for suffix, variant in variants.items():
            chunks[suffix].append(replace(answers, calibrator=variant).scores())

    under_shift, scores, metrics = ShiftedAnswers(export, detection), Scores(), dict[str, float]()
    for suffix, variant in variants.items():
        own = joined(chunks[suffix])
        found = {name: float(values.mean()) for name, values in own.items() if name[0] != "_"}
        found |= export.task.summarise(own, rows.data.train, rows.settings)
        metrics |= {name + suffix: v for name, v in (found | under_shift.aurocs(variant)).items()}
        scores |= {name + suffix: values for name, values in own.items()}
    if calibrator.max_error is not None:
        accepted, wrong = (scores[name + CALIBRATED] for name in ("_accepted", "_wrong"))
        metrics["accepted_share"] = float(accepted.mean())
        metrics["accepted_error"] = (
            float(wrong[accepted > 0].mean()) if accepted.any() else math.nan
        )

    members = np.unique(np.geomspace(1, len(nll_by_members), 16).round().astype(int))
    return RepeatResult(
        calibrator=calibrator,
        scores=scores,
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        curves={"members": np.stack([members, nll_by_members[members - 1]])}
        | under_shift.quality(),
        uncertainties=under_shift.uncertainties(),
        epistemic_share=under_shift.epistemic_share(),
    )


def _nll_of_first_members(answers: Answers[Any]) -> Values:
    """The rows' summed NLL under the first member alone, the first two, and so on."""
    own, weights = answers.uncalibrated, answers.uncalibrated.weights[:, None]
    sums = (own.member_log_prob(answers.y) + weights.log()).logcumsumexp(0)
    return (weights.cumsum(0).log() - sums).sum(1).numpy()
