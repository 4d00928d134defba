"""A study's rows with their novelty, and the calibration of any recorded model on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.fitting import fit_calibrator, unfitted_calibrator
from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import MAX_OUT_OF_FOLD_ROWS, HeldOut, Validation
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.answers import MethodAnswers, Recording, answered, averaged
from uqstudy.evaluation.queries import CALIBRATION, NOVEL_FOR_CHOICE, TEST, TRAINING, Queries
from uqstudy.files.cache import Cache
from uqstudy.models.predictor import Predictor
from uqstudy.runtime.workers import IN_PROCESS, Workers
from uqstudy.shipping.export import Export, ExportMetadata
from uqstudy.shipping.profile import Profile
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.statistics import Values
from uqstudy.tasks.task import Task

PROFILE_ROWS = 20_000


@dataclass(frozen=True)
class StudyRows:
    """A study's rows with their novelty.

    The novelty detector is fitted on the training rows. Test rows are only scored.
    """

    data: Prepared  # whose rows have their novelty, as have those of the `queries`
    queries: Queries
    settings: Evaluation
    detector: NoveltyDetector
    profile: Profile

    @classmethod
    def of(
        cls,
        data: Prepared,
        queries: Queries,
        settings: Evaluation,
        cache: Cache,
        workers: Workers = IN_PROCESS,
    ) -> Self:
        train = data.train
        schema = data.schema
        key = train.x, train.status, train.group, schema
        arrays = cache.value(
            "novelty", key, dict, lambda: NoveltyDetector.fit(train, schema, workers).arrays
        )
        detector = NoveltyDetector.of_arrays(arrays, schema)
        data = data.with_each(lambda _, rows: detector.scored(rows))
        sets = {name: detector.scored(rows) for name, rows in queries.sets.items()}
        profile = Profile.of(schema, data.train.sample(PROFILE_ROWS))
        return cls(data, replace(queries, sets=sets), settings, detector, profile)

    @cached_property
    def task(self) -> Task:
        return task_of(self.data.schema)

    @cached_property
    def untouched(self) -> list[str]:
        """The sets of familiar rows whose targets have no part in any model's loss.

        Calibration rows set only bounds, but may stretch the distribution of a real target.
        """
        spare = self.data.test and self.data.calibration and not self.task.kind.has_density
        return [TEST, CALIBRATION] if spare else [TEST]

    @cached_property
    def distances(self) -> dict[str, Values]:
        """How far the test rows and the unfamiliar sets lie from the training rows."""
        names = [TEST, *(name for kind in self.queries.unfamiliar.values() for name in kind)]
        return {name: self.detector.distance(self.queries.sets[name].x) for name in names}

    def validation(self, answers: MethodAnswers, repeat: int = 0) -> Validation:
        """Each fold's model's answers for its held-out rows or, without folds, this repeat's."""
        data = self.data
        plan = self.data.plan
        if not plan.out_of_fold:
            return Validation([answered(answers.held_out[repeat], data.held_out_rows(repeat))])
        recordings = answers.held_out[: len(data.held_out_folds)]
        folds = list(map(data.held_out_rows, range(len(recordings))))
        step = 1 + sum(map(len, folds)) // MAX_OUT_OF_FOLD_ROWS
        parts = [
            answered(recording, rows.take(slice(None, None, step)), step=step)
            for recording, rows in zip(recordings, folds, strict=True)
        ]
        return Validation(parts, out_of_fold=True, in_time=bool(plan.origins))

    def answered(self, recording: Recording, name: str) -> HeldOut | None:
        """A model's answers for one set of the queries, if the study has that set."""
        rows = self.queries.sets.get(name)
        return answered(recording, rows, self.queries.starts[name]) if rows else None

    def calibrator(
        self, validation: Validation, answers: MethodAnswers, models: range
    ) -> Calibrator:
        """Calibrates the average of these repeats."""
        calibration = familiar = novel = None
        if self.data.calibration or self.data.novel or len(models) > 1:
            recording = averaged(answers.queried[models.start : models.stop])
            calibration = self.answered(recording, CALIBRATION)
            novel = self.answered(recording, NOVEL_FOR_CHOICE)
            familiar = self.answered(recording, TRAINING) if len(models) > 1 else None
        return fit_calibrator(
            self.task,
            self._unfitted,
            self.settings,
            validation,
            calibration,
            familiar=familiar,
            novel=novel,
        )

    def calibrator_for_choice(self, validation: Validation) -> Calibrator:
        """A calibrator with bounds from these same rows, so calibration rows choose nothing."""
        across_folds = replace(validation, out_of_fold=True)
        return fit_calibrator(self.task, self._unfitted, self.settings, across_folds, None)

    def export(self, method: str, model: Predictor, calibrator: Calibrator | None = None) -> Export:
        """Puts the model together with all that ships with it. By default it is uncalibrated."""
        metadata = ExportMetadata(
            method=method,
            inputs=self.data.schema,
            calibrator=calibrator or self._unfitted,
            evaluation=self.settings,
            profile=self.profile,
        )
        return Export(metadata, model, self.detector)

    @cached_property
    def _unfitted(self) -> Calibrator:
        return unfitted_calibrator(self.data.schema, self.settings, self.data.train)
