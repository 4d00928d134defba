"""Evaluates every repeat of every method in the same way, and compares the methods."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from uqstudy.config.reserved import AUTO, BASE, BLEND
from uqstudy.data.source_columns import SourceColumns
from uqstudy.evaluation.blending import blend_by_fold, choose_blend
from uqstudy.evaluation.breakdowns import by_column, over_time
from uqstudy.evaluation.costs import latencies_ms
from uqstudy.evaluation.decision import decide
from uqstudy.evaluation.decisions import describe_decisions
from uqstudy.evaluation.gallery import gallery
from uqstudy.evaluation.intervals import rank
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.repeat import RepeatResult, evaluate_repeat
from uqstudy.evaluation.results import BlendPart, Candidate, MethodResults, Ranking, Results
from uqstudy.evaluation.resuming import load_or_evaluate
from uqstudy.evaluation.robustness import DetectionRows
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.evaluation.summary import describe_data, guessing_nll, scores_by_row, summarise_method
from uqstudy.evaluation.validation_loss import ValidationLoss, validation_loss
from uqstudy.evaluation.warnings import study_warnings
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.models.blend import average
from uqstudy.models.predictor import Predictor, TrainedMethod
from uqstudy.runtime.progress import Progress
from uqstudy.training.history import History


@dataclass(frozen=True)
class EvaluatedMethod:
    """One row of the report's table."""

    trained: TrainedMethod
    fold_models: Sequence[Predictor]  # those that made the validation predictions
    validation_loss: ValidationLoss
    guessing_nll: Values  # of the same validation rows, for a model that ignores the inputs
    repeats: list[RepeatResult]


class Comparison:
    """Evaluates the methods when it is built. `results` then compares them and chooses one."""

    def __init__(
        self,
        trained: Mapping[str, TrainedMethod],
        rows: StudyRows,
        seed: int,
        blend: bool = False,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.rows, self.data, self.settings = rows, rows.data, rows.settings
        self.detection = DetectionRows(rows.data, rows.detector, seed)
        self.checkpoints = checkpoints or Checkpoints()
        self.methods: dict[str, EvaluatedMethod] = {}
        with Progress("evaluation", "method", 1, dict.fromkeys(trained, 0)) as progress:
            for key, own in trained.items():
                self.methods[key] = self._evaluate(key, own, rows.fold_models(own.models))
                progress.of(key)(1)
        self.blend = self._add_blend() if blend else []

    def results(
        self, export: str = AUTO, columns: SourceColumns | None = None, time: str | None = None
    ) -> Results:
        """`export` and `time` are those settings. Breakdowns by column need `columns`."""
        real = not self.data.schema.classes
        latencies, averaged_latencies = self._latencies()
        methods = {key: self._summarise(own, latencies[key]) for key, own in self.methods.items()}
        candidates = {
            key: self._candidate(own, methods[key], averaged_latencies.get(key))
            for key, own in self.methods.items()
            if own.trained.exportable
        }
        loss_name = "out-of-fold loss" if self.data.folds else "validation loss"
        decision = decide(candidates, self.settings, loss_name)
        exported = decision.choose(export)
        as_shipped = {
            key: self._as_shipped(key, candidates[key])
            for key in {decision.method, exported}
            if key is not None
        }
        shipped = None
        if exported:
            shipped = self._summarise(as_shipped[exported], [candidates[exported].latency_ms])
        single = [key for key, own in methods.items() if own.kind != BLEND]
        networks = [key for key, own in methods.items() if own.network]
        results = Results(
            data=describe_data(self.data, list(self.detection.shifted.series)),
            settings=self.settings,
            methods=methods,
            rankings={n: self._rank(n, single) for n in ("nll", "crps" if real else "accuracy")},
            network_ranking=self._rank("crps" if real else "nll", networks),
            blend=self.blend,
            candidates=candidates,
            decision=decision,
            exported=exported,
            shipped=shipped,
            gallery=gallery(
                as_shipped.get(exported or BASE, self.methods[BASE]).repeats[0], self.data
            ),
        )
        if exported:
            results = self._with_details(results, as_shipped[exported].repeats[0], columns, time)
        warnings = study_warnings(results)
        if decision.method:
            calibrator = as_shipped[decision.method].repeats[0].calibrator
            update = {"threshold": calibrator.threshold, "notes": warnings + calibrator.notes}
            decision = decision.model_copy(update=update)
        return results.model_copy(update={"study_warnings": warnings, "decision": decision})

    def _with_details(
        self,
        results: Results,
        shipped: RepeatResult,
        columns: SourceColumns | None,
        time: str | None,
    ) -> Results:
        details: dict[str, object] = {
            "decisions": describe_decisions(shipped, self.data, self.settings)
        }
        if columns:
            names = filter(None, [self.settings.group_column, *self.settings.report_by])
            details["breakdowns"] = {n: by_column(n, columns, shipped, self.data) for n in names}
            details["timeline"] = over_time(time, columns, shipped, self.data) if time else None
        return results.model_copy(update=details)

    def _evaluate(
        self, name: str, trained: TrainedMethod, by_fold: Sequence[Predictor]
    ) -> EvaluatedMethod:
        first, repeats = self.rows.validation(by_fold), []

        def evaluate(repeat: int) -> RepeatResult:
            """With folds, all repeats share the out-of-fold rows. Without, each has its own."""
            model, validation = trained.models[repeat], first
            if repeat and not self.data.folds:
                validation = self.rows.validation([model])
            return evaluate_repeat(model, validation, self.rows, self.detection)

        for repeat in range(len(trained.models)):
            run = partial(evaluate, repeat)
            repeats.append(load_or_evaluate(self.checkpoints, f"{name}-{repeat}", run))
        guessing = guessing_nll(self.data, first.targets.numpy())
        return EvaluatedMethod(trained, by_fold, validation_loss(first), guessing, repeats)

    def _add_blend(self) -> list[BlendPart]:
        usable = {key: own for key, own in self.methods.items() if own.trained.exportable}
        parts = choose_blend({key: own.validation_loss for key, own in usable.items()})
        by_fold = blend_by_fold(parts, {key: own.fold_models for key, own in usable.items()})
        trained = [usable[part.method].trained for part in parts]
        share = len(by_fold) / len(trained[0].models)  # of the repeats
        history = History(
            seconds=share * sum(own.history.seconds for own in trained),
            flops=share * sum(own.history.flops for own in trained),
        )
        outputs = ", ".join(dict.fromkeys(own.output for own in trained))
        blend = TrainedMethod(BLEND, outputs, [average(by_fold)], history)
        self.methods[BLEND] = self._evaluate(BLEND, blend, by_fold)
        return parts

    def _latencies(self) -> tuple[dict[str, list[float]], dict[str, float]]:
        """Times each repeat of each row, and the averages of fold models that are in no row."""
        exports = {}
        for key, own in self.methods.items():
            export = partial(self.rows.export, key)
            calibrators = [result.calibrator for result in own.repeats]
            exports[key, False] = list(map(export, own.trained.models, calibrators))
            if own.trained.exportable and own.trained.kind != BLEND and len(own.fold_models) > 1:
                exports[key, True] = [export(average(own.fold_models), calibrators[0])]
        times = latencies_ms(exports, self.data.parts["test"].x[:1]).items()
        return (
            {key: own for (key, averaged), own in times if not averaged},
            {key: own[0] for (key, averaged), own in times if averaged},
        )

    def _candidate(
        self, method: EvaluatedMethod, row: MethodResults, averaged_ms: float | None
    ) -> Candidate:
        """A method ships as the average of its fold models or, if that is too slow, as one."""
        models, latency, flops = 1, row.means["latency_ms"], row.means["predict_flops"]
        encoder_ms = self.data.schema.encoder.latency_ms if self.data.schema.encoder else 0.0
        if row.kind == BLEND:
            models = len(method.fold_models)
        elif averaged_ms and averaged_ms + encoder_ms <= (self.settings.max_latency_ms or math.inf):
            models, latency = len(method.fold_models), averaged_ms
            flops = average(method.fold_models).costs().predict_flops or 0
        loss = method.validation_loss.value
        return Candidate(
            models=models, loss=loss, latency_ms=latency + encoder_ms, predict_flops=flops
        )

    def _as_shipped(self, key: str, candidate: Candidate) -> EvaluatedMethod:
        method = self.methods[key]
        if candidate.models == 1 or method.trained.kind == BLEND:
            return replace(method, repeats=method.repeats[:1])
        averaged = replace(method.trained, models=[average(method.fold_models)])
        return self._evaluate(f"{key}-averaged", averaged, method.fold_models)

    def _summarise(self, method: EvaluatedMethod, latencies: list[float]) -> MethodResults:
        return summarise_method(
            method.trained, method.repeats, latencies, method.guessing_nll, self.data
        )

    def _rank(self, metric: str, ranked: list[str]) -> Ranking:
        scores = {key: scores_by_row(own.repeats, metric) for key, own in self.methods.items()}
        return rank(scores, ranked, higher_is_better=metric == "accuracy")
