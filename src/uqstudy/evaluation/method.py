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
from uqstudy.evaluation.fitness import Fitness, FitnessJudge
from uqstudy.evaluation.lineup import Entrant, Lineup
from uqstudy.evaluation.probes import prediction_curve
from uqstudy.evaluation.purposes import purposes_of
from uqstudy.evaluation.queries import CURVE
from uqstudy.evaluation.repeat import RepeatResult, repeat_result
from uqstudy.evaluation.results import Form, Line, MethodResults, line
from uqstudy.evaluation.row_scores import SUFFIXES, Scorer
from uqstudy.evaluation.standing import Standing
from uqstudy.files.hashes import hash_of
from uqstudy.models.blend import average
from uqstudy.options import BLEND, Options
from uqstudy.runtime.hardware import CPU
from uqstudy.tasks.intervals import StandardError, combined_margin, jackknifed, standard_error
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import Values, mean, risks
from uqstudy.tasks.task import Scores, Task, joined

USEFUL_AUROC = 0.6  # of a disagreement that, however small, still detects shifted rows
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class EvaluatedMethod(Options):
    """All that the comparison needs of one row of the report. It holds no model."""

    results: MethodResults
    evidence: Scores  # by purpose: (repeats, rows or blocks), whose mean is its metric
    first_scores: Scores  # of the first repeat, for each test row
    forms: list[Form]  # in which it could ship: one fold's model, two averaged, and so on


class MethodEvaluator:
    """Calibrates and scores methods.

    It keeps each result for as long as the method's models, the rows and the settings last.
    """

    def __init__(self, lineup: Lineup) -> None:
        self.rows = lineup.rows
        self.data = lineup.rows.data
        self.cache = lineup.cache
        self.workers = lineup.recorder.workers
        self.timer = PredictionTimer(lineup.rows)
        self.purposes = purposes_of(self.rows)
        self.recorder = lineup.recorder
        parts = (self.data.pool, self.data.calibration, self.data.test)
        segment_column = self.rows.settings.segment_column
        numbers_and_segments = [
            (part.number, part.cells.get(segment_column or "")) for part in parts
        ]
        settings = self.rows.settings.model_dump(exclude=FOR_THE_EXPORT)
        seed = lineup.recorder.seed
        self.inputs = hash_of(
            seed, self.data.digest_with_shifts, self.data.schema, settings, numbers_and_segments
        )

    def standing(self, entrant: Entrant) -> Standing:
        compute = partial(Standing.of, entrant.answers, self.rows)
        version = self.inputs, entrant.trained.version
        return self.cache.value(f"{entrant.key}.standing", version, Standing, compute)

    def fitness(self, entrant: Entrant, standing: Standing) -> Fitness:
        def compute() -> Fitness:
            queries = self.recorder.for_choice
            return FitnessJudge(entrant.answers, standing, self.rows, queries).fitness()

        version = self.inputs, entrant.trained.version
        return self.cache.value(f"{entrant.key}.fitness", version, Fitness, compute)

    def evaluated(
        self, entrant: Entrant, standing: Standing, models: int | None = None
    ) -> EvaluatedMethod:
        """Evaluates each repeat or, as one model, the average of the first so many `models`.

        The blend has no repeats, so by default it is the average of all its folds.
        """
        trained = entrant.trained
        default_models = len(trained.models) if trained.kind == BLEND else None
        models = models or default_models
        entry = entrant.key if models == default_models else f"{entrant.key}.shipped"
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
        """Each repeat's result. They are cached singly, so that an interruption loses one."""
        rows = self.rows
        answers = entrant.answers
        first_validation = replace(rows.validation(answers), fitted=standing.temperature)

        def result(models: range) -> RepeatResult:
            # Without folds, all repeats have the same validation rows, and each its own answers.
            has_own_answers = models.start and not first_validation.out_of_fold
            validation = (
                rows.validation(answers, models.start) if has_own_answers else first_validation
            )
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
        trained = entrant.trained
        task = self.rows.task
        first = repeats[0]
        margins = {
            name: combined_margin(
                standard_error(
                    [repeat.metrics[name] for repeat in repeats if name in repeat.metrics]
                ),
                self._error_over_rows(name, repeats),
            )
            for name in first.metrics
        }
        costs, forms = self._costs(entrant, models, first)
        standings = [self._of_repeat(entrant, standing, number) for number in range(len(repeats))]
        distinct = standings[:1] if self.data.plan.out_of_fold else standings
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
                repeat.metrics | costs | {"validation_loss": of_repeat.loss}
                for repeat, of_repeat in zip(repeats, standings, strict=True)
            ],
            validation_losses=np.concatenate(
                [of_repeat.by_block for of_repeat in distinct]
            ).tolist(),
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
            forms=forms,
        )

    def _of_repeat(self, entrant: Entrant, first: Standing, repeat: int) -> Standing:
        """One repeat's standing. Folds share one, and otherwise each repeat has its own."""
        if not repeat or self.data.plan.out_of_fold:
            return first
        return Standing.of(entrant.answers, self.rows, repeat)

    def _error_over_rows(self, name: str, repeats: Sequence[RepeatResult]) -> StandardError | None:
        """How far a metric's mean over the repeats would differ on other test rows."""
        if name in repeats[0].scores:
            by_row = [repeat.scores[name] for repeat in repeats]
            rows = self.data.scored
            return standard_error(np.mean(by_row, 0), rows.units, rows.weight)
        blocks = [values for r in repeats if (values := _of_blocks(r, name)) is not None]
        return standard_error(np.mean(blocks, 0)) if blocks else None

    def _evidence(self, repeats: Sequence[RepeatResult]) -> Scores:
        """The values by which each purpose is tested.

        Leaves out a purpose whose metric is not defined in every repeat and block.
        """
        by_purpose: dict[str, list[Any]] = {
            name: [
                repeat.familiar_loss if purpose.rows else _of_blocks(repeat, purpose.metric.name)
                for repeat in repeats
            ]
            for name, purpose in self.purposes.items()
        }
        return {
            name: np.stack(by_repeat)
            for name, by_repeat in by_purpose.items()
            if all(values is not None and np.isfinite(values).all() for values in by_repeat)
        }

    def _costs(
        self, entrant: Entrant, models: int, first: RepeatResult
    ) -> tuple[dict[str, float], list[Form]]:
        """Counts and times the first repeat, and each form in which the method could ship."""
        trained = entrant.trained
        test = self.data.scored
        encoder = self.data.schema.encoder
        ends = sorted({1, len(trained.shipping(self.data.plan))}) if trained.exportable else []
        exports = {
            count: self.rows.export(
                entrant.key, average(trained.models[:count]).on(CPU), first.calibrator
            )
            for count in {models, *ends}
        }
        times = {count: self.timer.one_row(export) for count, export in exports.items()}
        latencies = [times[n]["latency_ms"] + (encoder.latency_ms if encoder else 0) for n in ends]
        costs = [predict_cost(exports[count], test) for count in ends]
        forms = [
            Form(
                models=count,
                latency_ms=np.interp(count, ends, latencies),
                predict_cost=np.interp(count, ends, costs),
            )
            for count in range(1, max(ends, default=0) + 1)
        ]
        counted_costs = fixed_costs(trained, exports[models], models, test)
        return times[models] | counted_costs | self.timer.many_rows(exports[models]), forms


def _of_blocks(repeat: RepeatResult, name: str) -> Values | None:
    """A value for each independent block of rows, whose mean is the metric."""
    if without := repeat.without_blocks.get(name):
        return jackknifed(repeat.metrics[name], without)
    return repeat.under_shift.get(name)


def _class_coverage(repeats: Sequence[RepeatResult], data: Prepared) -> dict[str, list[float]]:
    y = data.scored.y
    names = ("coverage", "coverage" + CALIBRATED)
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
    shares = np.linspace(0.02, 1, 99)
    by_repeat = [repeat.scores for repeat in repeats]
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
