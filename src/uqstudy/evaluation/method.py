"""Calibrates and scores one method from its answers, without regard to any other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from uqstudy.calibration.settings import FOR_THE_EXPORT
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.answers import averaged
from uqstudy.evaluation.costs import PredictionTimer, fixed_costs, predict_cost
from uqstudy.evaluation.lineup import Entrant, Lineup
from uqstudy.evaluation.probes import prediction_curve
from uqstudy.evaluation.purposes import purposes_of
from uqstudy.evaluation.queries import CURVE
from uqstudy.evaluation.repeat import RepeatResult, repeat_result
from uqstudy.evaluation.results import Candidate, Line, MethodResults, line
from uqstudy.evaluation.row_scores import SUFFIXES, Scorer
from uqstudy.evaluation.standing import Standing
from uqstudy.files.hashes import hash_of
from uqstudy.models.blend import average
from uqstudy.options import BLEND, Options
from uqstudy.runtime.hardware import CPU
from uqstudy.tasks.metrics import CALIBRATED, SHIFT_LOSS
from uqstudy.tasks.statistics import (
    StandardError,
    Values,
    combined_margin,
    mean,
    risks,
    standard_error,
)
from uqstudy.tasks.task import Scores, Task, joined

USEFUL_AUROC = 0.6  # of a disagreement that, however small, still detects shifted rows
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class EvaluatedMethod(Options):
    """All that the comparison needs of one row of the report. It holds no model."""

    results: MethodResults
    evidence: Scores  # by purpose: (repeats, rows or blocks), whose mean is its metric
    first_scores: Scores  # of the first repeat, for each test row
    candidates: list[Candidate]  # the forms in which it could ship, the preferred one first


class MethodEvaluator:
    """It keeps each result for as long as the method's models, the rows and the settings last."""

    def __init__(self, lineup: Lineup) -> None:
        self.rows, self.data, self.cache = lineup.rows, lineup.rows.data, lineup.cache
        self.workers, self.timer = lineup.recorder.workers, PredictionTimer(lineup.rows)
        self.purposes = purposes_of(self.rows)
        parts = (self.data.pool, self.data.calibration, self.data.test)
        named = self.rows.settings.segment_column
        beside = [(part.number, part.cells.get(named or "")) for part in parts]
        settings = self.rows.settings.model_dump(exclude=FOR_THE_EXPORT)
        seed = lineup.recorder.seed
        self.inputs = hash_of(seed, self.data.digest, self.data.schema, settings, beside)

    def standing(self, entrant: Entrant) -> Standing:
        compute = partial(Standing.of, entrant.answers, self.rows)
        version = self.inputs, entrant.trained.version
        return self.cache.value(f"{entrant.key}.standing", version, Standing, compute)

    def evaluated(
        self, entrant: Entrant, standing: Standing, models: int | None = None
    ) -> EvaluatedMethod:
        """Evaluates each repeat or, as one model, the average of the first so many `models`.

        The blend has no repeats, so by default it is the average of all its folds.
        """
        trained = entrant.trained
        usual = len(trained.models) if trained.kind == BLEND else None
        models = models or usual
        entry = entrant.key if models == usual else f"{entrant.key}.shipped"
        version = hash_of(self.inputs, trained.version, models)
        forms = [range(models)] if models else [range(n, n + 1) for n in range(len(trained.models))]

        def compute() -> EvaluatedMethod:
            repeats = self._repeats(entrant, standing, forms, entry, version)
            return self._summarised(entrant, standing, len(forms[0]), repeats, version)

        evaluated = self.cache.value(entry, version, EvaluatedMethod, compute)
        self.cache.forget(f"{entry}.repeats")
        return evaluated

    def _repeats(
        self, entrant: Entrant, standing: Standing, forms: list[range], entry: str, version: str
    ) -> list[RepeatResult]:
        """Each is kept, so that an interrupted evaluation goes on from there."""
        rows, answers = self.rows, entrant.answers
        shared = replace(rows.validation(answers), fitted=standing.temperature)

        def result(models: range) -> RepeatResult:
            # Without folds, all repeats have the same validation rows, and each its own answers.
            apart = models.start and not shared.out_of_fold
            validation = rows.validation(answers, models.start) if apart else shared
            calibrator = rows.calibrator(validation, answers, models)
            scorer = Scorer(averaged(answers.queried[models.start : models.stop]), calibrator, rows)
            return repeat_result(scorer.every_set(self.workers), calibrator, rows)

        return [
            self.cache.value(f"{entry}.repeats/{n}", version, RepeatResult, partial(result, models))
            for n, models in enumerate(forms)
        ]

    def _summarised(
        self,
        entrant: Entrant,
        standing: Standing,
        models: int,
        repeats: list[RepeatResult],
        version: str,
    ) -> EvaluatedMethod:
        trained, task, first = entrant.trained, self.rows.task, repeats[0]
        margins = {
            name: combined_margin(
                standard_error(
                    [repeat.metrics[name] for repeat in repeats if name in repeat.metrics]
                ),
                self._error_over_rows(name, repeats),
            )
            for name in first.metrics
        }
        shared, candidates = self._costs(entrant, standing, models, first)
        members = int(first.curves["members"][0, -1])
        agreeing = fmean(repeat.epistemic_share for repeat in repeats) < task.terms.collapsed_below
        detecting = fmean(repeat.metrics["ood_auroc"] for repeat in repeats) > USEFUL_AUROC
        curve = self.rows.answered(averaged(entrant.answers.queried[:models]), CURVE)
        results = MethodResults(
            kind=trained.kind,
            network=trained.network,
            output=trained.output,
            members=members,
            version=version,
            repeats=[
                repeat.metrics | shared | {"validation_loss": self._loss(entrant, standing, number)}
                for number, repeat in enumerate(repeats)
            ],
            margins={name: value for name, value in margins.items() if value is not None},
            validation_nll=standing.nll,
            beats_guessing=standing.beats_guessing,
            collapsed=trained.network and members > 1 and agreeing and not detecting,
            calibrators=[repeat.calibrator for repeat in repeats],
            class_coverage=_class_coverage(repeats, self.data),
            lines=_lines(repeats, task),
            curves=trained.history.curves,
            tuned=trained.history.tuned,
            trials=trained.history.trials,
            prediction_curve=curve and prediction_curve(curve[0], self.data),
        )
        return EvaluatedMethod(
            results=results,
            evidence=self._evidence(repeats),
            first_scores=first.scores,
            candidates=candidates,
        )

    def _loss(self, entrant: Entrant, standing: Standing, repeat: int) -> float:
        """The validation loss. Folds share one, and otherwise each repeat has its own."""
        if not repeat or self.data.plan.out_of_fold:
            return standing.loss
        return Standing.of(entrant.answers, self.rows, repeat).loss

    def _error_over_rows(self, name: str, repeats: Sequence[RepeatResult]) -> StandardError | None:
        """How far a metric's mean over the repeats would differ on other test rows."""
        by_row, rows = [repeat.scores.get(name) for repeat in repeats], self.data.scored
        if name in repeats[0].under_shift:
            by_row = [repeat.under_shift[name] for repeat in repeats]
            rows = self.purposes["shift"].rows or rows
        if by_row[0] is not None:
            return standard_error(np.array(by_row).mean(0), rows.units, rows.weight)
        blocks = [values for r in repeats if (values := _of_blocks(r, name)) is not None]
        return standard_error(np.mean(blocks, 0)) if blocks else None

    def _evidence(self, repeats: Sequence[RepeatResult]) -> Scores:
        """Leaves out a purpose whose metric is not defined in every repeat and block."""
        by_purpose: dict[str, list[Any]] = {
            "familiar": [repeat.familiar_loss for repeat in repeats],
            "shift": [repeat.under_shift[SHIFT_LOSS] for repeat in repeats],
        }
        for name, purpose in self.purposes.items():
            if purpose.rows is None:
                by_purpose[name] = [_of_blocks(repeat, purpose.metric.name) for repeat in repeats]
        return {
            name: np.stack(by_repeat)
            for name, by_repeat in by_purpose.items()
            if all(values is not None and np.isfinite(values).all() for values in by_repeat)
        }

    def _costs(
        self, entrant: Entrant, standing: Standing, models: int, first: RepeatResult
    ) -> tuple[dict[str, float], list[Candidate]]:
        """Counts and times the first repeat, and each form in which the method could ship."""
        trained, test, encoder = entrant.trained, self.data.scored, self.data.schema.encoder
        forms = dict.fromkeys([len(trained.shipping(self.data.plan)), 1])
        exports = {
            count: self.rows.export(
                entrant.key, average(trained.models[:count]).on(CPU), first.calibrator
            )
            for count in ({models, *forms} if trained.exportable else {models})
        }
        times = {count: self.timer.one_row(export) for count, export in exports.items()}
        candidates = [
            Candidate(
                models=count,
                loss=standing.loss,
                latency_ms=times[count]["latency_ms"] + (encoder.latency_ms if encoder else 0.0),
                predict_cost=predict_cost(exports[count], test),
            )
            for count in (forms if trained.exportable else ())
        ]
        counted = fixed_costs(trained, exports[models], models, test)
        return times[models] | counted | self.timer.many_rows(exports[models]), candidates


def _of_blocks(repeat: RepeatResult, name: str) -> Values | None:
    """A value for each block of rows, whose mean is the metric: the jackknife's pseudo-values."""
    if not (without := repeat.without_blocks.get(name)):
        return None
    return repeat.metrics[name] + (len(without) - 1) * (fmean(without) - np.array(without))


def _class_coverage(repeats: Sequence[RepeatResult], data: Prepared) -> dict[str, list[float]]:
    y, names = data.scored.y, ("coverage", "coverage" + CALIBRATED)
    covered = [np.mean([repeat.scores[name] for repeat in repeats], 0) for name in names]
    return {
        name: [mean(rows[y == code], data.scored.weights[y == code]) for rows in covered]
        for code, name in enumerate(data.schema.classes or ())
        if (y == code).any()
    }


def _lines(repeats: Sequence[RepeatResult], task: Task) -> dict[str, Line]:
    """The numbers behind the figures, over all repeats."""
    lines = {
        name: line(*np.mean([repeat.curves[name] for repeat in repeats], 0))
        for name in repeats[0].curves
    }
    shares, by_repeat = np.linspace(0.02, 1, 99), [repeat.scores for repeat in repeats]
    risk = [risks(rows["_unsure"], rows["_error"], shares, rows["_weight"]) for rows in by_repeat]
    lines["risk"] = line(shares, np.mean(risk, 0))
    for name, values in joined([repeat.uncertainties for repeat in repeats]).items():
        lines[name] = line(QUANTILES, np.quantile(values, QUANTILES))
    pooled = joined(by_repeat)
    for suffix in SUFFIXES:
        scores = {
            name.removesuffix(suffix): pooled[name] for name in pooled if name.endswith(suffix)
        }
        curves = task.calibration_curves(scores, len(repeats))
        lines |= {name + suffix: line(*points) for name, points in curves.items()}
    return lines
