"""The rows of the report: the trained methods, and the blend and the student made from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch

from uqstudy.calibration.settings import Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.data.splitting import SplitPlan
from uqstudy.evaluation.answers import BlendedAnswers, MethodAnswers, RecordedAnswers, Recorder
from uqstudy.evaluation.queries import Queries
from uqstudy.evaluation.results import BlendPart, Teacher
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.files.cache import Cache
from uqstudy.files.hashes import hash_of
from uqstudy.models.blend import Blend, BlendSpec
from uqstudy.models.predictor import Predictor, TrainedMethod
from uqstudy.models.student import taught
from uqstudy.options import BLEND, STUDENT
from uqstudy.runtime.hardware import CPU
from uqstudy.runtime.workers import IN_PROCESS, Workers
from uqstudy.training.history import History


class Entrant(NamedTuple):
    """One row of the report."""

    key: str
    answers: MethodAnswers
    trained: TrainedMethod  # whose models are only timed, taught from and shipped


@dataclass(frozen=True)
class Lineup:
    """The trained methods with the rows that they are evaluated on."""

    methods: Mapping[str, Entrant]  # the first is the one that the others are compared with
    rows: StudyRows
    recorder: Recorder
    cache: Cache

    @classmethod
    def of(
        cls,
        trained: Mapping[str, TrainedMethod],
        data: Prepared,
        settings: Evaluation,
        *,
        seed: int = 0,
        cache: Cache | None = None,
        answers: Path | None = None,
        device: torch.device = CPU,
        workers: Workers = IN_PROCESS,
        only_to_ship: bool = False,
    ) -> Self:
        """Lines up the methods.

        `answers` is the folder in which training has stored them.

        The rows need the cells of the columns that `settings` name; see `with_columns`.
        """
        cache = cache or Cache()
        queries = Queries.for_calibration(data) if only_to_ship else Queries.of(data, seed)
        recorder = Recorder(data, queries, answers, seed, device, workers)
        methods = {
            key: Entrant(key, RecordedAnswers(key, method, recorder), method)
            for key, method in trained.items()
        }
        return cls(methods, StudyRows.of(data, queries, settings, cache, workers), recorder, cache)

    def entrant(
        self, key: str, blend: Sequence[BlendPart] = (), teacher: Teacher | None = None
    ) -> Entrant:
        data = self.rows.data
        if teacher and key == STUDENT:
            source = self.entrant(teacher.method, blend).trained
            student = taught(source, teacher.temperature, data, teacher.seed, self.cache)
            return Entrant(key, RecordedAnswers(key, student, self.recorder), student)
        if key in self.methods:
            return self.methods[key]
        parts = [self.methods[part.method] for part in blend]
        spec = BlendSpec(
            weights=[part.weight for part in blend],
            temperatures=[part.temperature for part in blend],
        )
        models = _blended(spec, [part.trained for part in parts], data.plan)
        return Entrant(key, BlendedAnswers(spec, [part.answers for part in parts], models), models)


def _blended(spec: BlendSpec, methods: list[TrainedMethod], plan: SplitPlan) -> TrainedMethod:
    """Mixes the parts' models of each fold, so that the blend too has out-of-fold predictions."""

    def blends(by_method: Iterable[Sequence[Predictor]]) -> list[Predictor]:
        return [Blend(spec, parts) for parts in zip(*by_method, strict=True)]

    models = blends(method.shipping(plan) for method in methods)
    calibration_models = blends(method.calibration_models for method in methods)
    trained_models = len(methods[0].models) + len(calibration_models)
    share = len(models) / trained_models
    history = History(
        seconds=share * sum(method.history.seconds for method in methods),
        flops=share * sum(method.history.flops for method in methods),
    )
    outputs = ", ".join(dict.fromkeys(method.output for method in methods))
    version = hash_of(spec, [method.version for method in methods])
    return TrainedMethod(BLEND, outputs, models, history, version, calibration_models)
