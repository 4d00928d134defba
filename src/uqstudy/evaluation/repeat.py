"""Scores one calibrated model: on the test rows, under shift, and at noticing unfamiliar rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Calibrator
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.evaluation.own_metrics import own_values
from uqstudy.evaluation.probes import shift
from uqstudy.evaluation.shipment import StudyRows
from uqstudy.options import Options
from uqstudy.shipping.export import Export
from uqstudy.tasks.metrics import CALIBRATED, NOVEL, detection, novel_rows
from uqstudy.tasks.statistics import Values, auroc, mean, of_rows
from uqstudy.tasks.task import Answers, Scores, collected, joined

FAMILIAR, BLOCKS = "familiar", 10


class DetectionRows:
    """The rows that test detection, with the scores that depend on no model.

    `ood` rows are at the highest level of each shift, `shuffled` ones have columns that do not go
    together, and each set of `novel` ones is of the held-out classes or of an `unfamiliar_path`.
    """

    def __init__(self, data: Prepared, detector: NoveltyDetector, seed: int) -> None:
        shifted = shift(data, seed)

        def scored(x: NDArray[Any], **fields: Any) -> Rows:
            return detector.scored(Rows.of(x, status=data.schema.status(x), **fields))

        known = {name: getattr(shifted.rows, name) for name in ("y", "weight", "exposure")}

        self.series = {
            kind: {level: scored(x, **known) for level, x in levels.items()}
            for kind, levels in shifted.series.items()
        }
        novel = {novel_rows(name, data.novel): x for name, x in data.novel.items()}
        others = {"shuffled": shifted.shuffled, **novel}
        self.others = {FAMILIAR: scored(shifted.rows.x, **known)}
        for name, x in others.items():
            if x is not None:  # with the same exposures, so that those tell no rows apart
                exposure = of_rows(shifted.rows.exposure, np.arange(len(x)) % len(shifted.rows))
                self.others[name] = scored(x, exposure=exposure)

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

    def detection_scores(self, calibrator: Calibrator) -> dict[str, Scores]:
        return {
            name: joined([_scores(replace(own, calibrator=calibrator)) for own in chunks])
            | {"distance": self.distances[name]}
            for name, chunks in self.sets.items()
        }

    def uncertainties(self) -> dict[str, Values]:
        sets = {"familiar": self.sets[FAMILIAR], "unfamiliar": self.sets["ood"]}
        return {name: collected(own, "uncertainty") for name, own in sets.items()}

    def quality(self) -> dict[str, Values]:
        """The levels of each shift, with the NLL and the accuracy or RMSE at each: (2, levels)."""
        task, curves = self.sets[FAMILIAR][0].task, {}
        for kind, levels in self.series.items():
            weights = np.concatenate([own.rows.weights for own in levels[0.0]])
            quality = [task.quality(collected(own, "errors"), weights) for own in levels.values()]
            nll = [mean(collected(own, "nll"), weights) for own in levels.values()]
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


def _aurocs(sets: dict[str, Scores], without: int | None) -> dict[str, float]:
    """How well each score tells each kind of unfamiliar row from the familiar ones."""

    def kept(values: Values) -> Values:
        return values[np.arange(len(values)) % BLOCKS != without] if len(values) > 1 else values

    found: dict[str, float] = {}
    for name, own in sets.items():
        for score, values in own.items() if name != FAMILIAR else ():
            value = found[detection(name, score).name] = auroc(
                kept(sets[FAMILIAR][score]), kept(values)
            )
            if name.startswith(NOVEL):  # a mean over the sets would hide one that is missed
                overall = detection(NOVEL, score).name
                found[overall] = min(value, found.get(overall, 1.0))
    return found


class RepeatResult(Options):
    calibrator: Calibrator
    scores: Scores  # of each test row, as trained and calibrated
    metrics: dict[str, float]
    # The metrics that are no mean over rows, each time without one block of rows (a jackknife).
    without_blocks: dict[str, list[float]]
    curves: dict[str, Any]  # arrays of x and y (2, points), which are averaged over the repeats
    uncertainties: dict[str, Any]  # of the familiar and of the unfamiliar rows
    epistemic_share: float  # of the whole uncertainty, where it is highest


def evaluate_repeat(export: Export, rows: StudyRows, detection: DetectionRows) -> RepeatResult:
    calibrator, test, model = (
        export.metadata.calibrator,
        rows.data.scored,
        export.model.as_trained(),
    )
    variants = {"": calibrator.uncalibrated(), CALIBRATED: calibrator}  # by their metrics' suffix
    as_trained = export if model is export.model else replace(export, model=model)
    chunks: dict[str, list[Scores]] = {suffix: [] for suffix in variants}
    nll_by_members, own_metrics, columns = np.zeros(1), rows.settings.metrics, []
    for answers in export.answers(test):
        before = answers
        if as_trained is not export:
            before = replace(answers, uncalibrated=model.predict_rows(answers.rows))
        nll_by_members = nll_by_members + _nll_of_first_members(before) / test.weights.sum()
        chunks[""].append(replace(before, calibrator=variants[""]).scores())
        chunks[CALIBRATED].append(answers.scores())
        columns += [answers.columns()] if own_metrics else []
    under_shift = ShiftedAnswers(as_trained, detection)
    shifted = {
        "": under_shift,
        CALIBRATED: under_shift if as_trained is export else ShiftedAnswers(export, detection),
    }
    by_row = {suffix: joined(own) for suffix, own in chunks.items()}
    by_set = {suffix: shifted[suffix].detection_scores(own) for suffix, own in variants.items()}
    units = (
        np.arange(len(test))
        if test.units is None
        else np.unique(test.units, return_inverse=True)[1]
    )

    target = pd.Series(export.task.named(test.y))
    frame = pd.DataFrame(joined(columns) if columns else {})
    if test.weight is not None:
        frame["weight"] = test.weight

    def summaries(without: int | None = None) -> dict[str, float]:
        kept, found = units % BLOCKS != without, dict[str, float]()
        for suffix in variants:
            own = {name: values[kept] for name, values in by_row[suffix].items()}
            summary = export.task.summarise(own, rows.data.train, rows.settings)
            found |= {
                n + suffix: v for n, v in (summary | _aurocs(by_set[suffix], without)).items()
            }
        if own_metrics:
            found |= own_values(own_metrics, target[kept], frame[kept])
        if calibrator.max_error is not None:
            accepted = own["_accepted"] * own["_weight"]
            found["accepted_error"] = mean(own["_wrong"], accepted) if accepted.any() else math.nan
        return {name: value for name, value in found.items() if math.isfinite(value)}

    scores = {
        name + suffix: values
        for suffix, own in by_row.items()
        for name, values in export.task.kept_scores(own, rows.data.train, rows.settings).items()
    }
    if calibrator.max_error is not None:
        scores["accepted_share"] = scores["_accepted" + CALIBRATED]
    metrics = {name: mean(own, test.weight) for name, own in scores.items() if name[0] != "_"}
    blocks = list(map(summaries, range(min(BLOCKS, units.max() + 1)))) if units.any() else []
    metrics |= (whole := summaries())

    members = np.unique(np.geomspace(1, len(nll_by_members), 16).round().astype(int))
    return RepeatResult(
        calibrator=calibrator,
        scores=scores,
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        without_blocks={
            n: [own[n] for own in blocks] for n in whole if all(n in own for own in blocks)
        },
        curves={"members": np.stack([members, nll_by_members[members - 1]])}
        | under_shift.quality(),
        uncertainties=under_shift.uncertainties(),
        epistemic_share=under_shift.epistemic_share(),
    )


def _nll_of_first_members(answers: Answers[Any]) -> Values:
    """The rows' summed NLL under the first member alone, the first two, and so on."""
    own, weights = answers.uncalibrated, answers.uncalibrated.weights[:, None]
    sums = (own.member_log_prob(answers.y) + weights.log()).logcumsumexp(0)
    return (weights.cumsum(0).log() - sums).numpy() @ answers.rows.weights
