"""Has each model predict once, and keeps its answers for all that evaluation does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from uqstudy.calibration.validation import HeldOut
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.distributions.predictive import Predictive
from uqstudy.distributions.stored import Positions, StoredPredictive
from uqstudy.evaluation.queries import Queries
from uqstudy.files.cache import memo
from uqstudy.files.tensors import mapped, write_mappable
from uqstudy.models.blend import BlendSpec
from uqstudy.models.predictor import Predictor, TrainedMethod, exposed
from uqstudy.options import parse
from uqstudy.runtime.hardware import CPU, tuned_for_training
from uqstudy.runtime.workers import IN_PROCESS, Workers

ROWS_AT_ONCE = 1024
ROWS_TO_FORK = 6000  # of all models together. Fewer are answered before a worker has started


@dataclass(frozen=True)
class MixedRecording:
    """What a `Blend` of several recorded models would predict."""

    spec: BlendSpec
    parts: Sequence["Recording"]

    def at(self, positions: Positions) -> Predictive:
        return self.spec.mixed(part.at(positions) for part in self.parts)

    def as_trained(self) -> "MixedRecording":
        """Returns the mixture without its parts' temperatures, or itself if they have none."""
        parts = [part.as_trained() for part in self.parts]
        unchanged = all(new is old for new, old in zip(parts, self.parts, strict=True))
        if unchanged and set(self.spec.temperatures) == {1}:
            return self
        spec = self.spec.model_copy(update={"temperatures": [1.0] * len(parts)})
        return MixedRecording(spec, parts)


Recording = StoredPredictive | MixedRecording  # one model's predictions, at an exposure of 1


def averaged(recordings: Sequence[Recording]) -> Recording:
    """The recording of the models' equal mixture."""
    count = len(recordings)
    return recordings[0] if count == 1 else MixedRecording(BlendSpec.equal(count), recordings)


def answered(recording: Recording, rows: Rows, start: int = 0, step: int = 1) -> HeldOut:
    """Pairs rows with their predictions, which are recorded at every `step` from `start` on."""
    predictive = recording.at(slice(start, start + step * len(rows), step))
    return exposed(predictive, None if rows.exposure is None else torch.tensor(rows.exposure)), rows


def in_chunks(recording: Recording, rows: Rows, start: int = 0) -> Iterator[tuple[Rows, int]]:
    """Yields parts of the rows whose predictions fit into memory, and where each starts."""
    size = recording.at(slice(1)).rows_at_once
    return ((chunk, start + number * size) for number, chunk in enumerate(rows.chunks(size)))


class MethodAnswers(ABC):
    """The answers of all models behind one row of the report."""

    @cached_property
    @abstractmethod
    def held_out(self) -> Sequence[Recording]:
        """The answers of each repeat, or calibration model, for its `held_out_rows`."""

    @cached_property
    @abstractmethod
    def queried(self) -> Sequence[Recording]:
        """Each repeat's answers for the report's `Queries`."""

    @cached_property
    @abstractmethod
    def probed(self) -> Sequence[Recording]:
        """Each fold's model's answers for that fold's `Queries.for_choice`."""


@dataclass(frozen=True)
class Recorder:
    """Runs models on a study's rows, and keeps their answers."""

    data: Prepared
    queries: Queries
    # Where a study keeps the answers, and for which seed. Without a folder they stay in memory.
    folder: Path | None = None
    seed: int = 0
    device: torch.device = CPU
    workers: Workers = IN_PROCESS

    @cached_property
    def for_choice(self) -> list[Queries]:
        return [Queries.for_choice(self.data, self.seed, fold) for fold in self.data.held_out_folds]

    def recordings(
        self,
        name: str,
        version: str,
        models: Sequence[Predictor],
        rows_of: Callable[[int], Sequence[Rows]],
    ) -> list[StoredPredictive]:
        """Returns each model's answers for its rows. It predicts only if none are kept."""

        def record(number: int) -> StoredPredictive:
            model = models[number].on(self.device)
            chunks = (chunk for rows in rows_of(number) for chunk in rows.chunks(ROWS_AT_ONCE))
            with tuned_for_training(True) if self.folder else nullcontext():
                return StoredPredictive.of(
                    model.predict_encoded(torch.from_numpy(chunk.x)) for chunk in chunks
                )

        def save(folder: Path) -> None:
            workers.map(lambda n: write_mappable(folder / str(n), record(n)), numbers)

        numbers = range(len(models))
        workers = self.workers
        if sum(len(rows) for number in numbers for rows in rows_of(number)) < ROWS_TO_FORK:
            workers = workers.at_most(1)
        if self.folder is None:
            return workers.map(record, numbers)
        key = version, self.data.digest_with_shifts, self.seed, self.device.type
        folder = memo(self.folder / name, key, save)
        return [parse(StoredPredictive, mapped(folder / str(number))) for number in numbers]


@dataclass
class RecordedAnswers(MethodAnswers):
    """The answers of a trained method, which its training stage has stored."""

    key: str
    trained: TrainedMethod
    recorder: Recorder

    def record(self) -> None:
        """Predicts now, and not when the answers are first asked for."""
        _ = self.held_out, self.queried, self.probed

    @cached_property
    def held_out(self) -> Sequence[Recording]:
        models = self.trained.calibration_models or self.trained.models
        data = self.recorder.data
        return self.recorder.recordings(
            f"{self.key}.held_out", self.trained.version, models, lambda n: [data.held_out_rows(n)]
        )

    @cached_property
    def queried(self) -> Sequence[Recording]:
        sets = list(self.recorder.queries.sets.values())
        return self.recorder.recordings(
            f"{self.key}.queried", self.trained.version, self.trained.models, lambda _: sets
        )

    @cached_property
    def probed(self) -> Sequence[Recording]:
        sets = [list(queries.sets.values()) for queries in self.recorder.for_choice]
        models = (self.trained.calibration_models or self.trained.models)[: len(sets)]
        return self.recorder.recordings(
            f"{self.key}.probed", self.trained.version, models, sets.__getitem__
        )


@dataclass
class BlendedAnswers(MethodAnswers):
    """The answers of the blend, which mixes its parts' models fold by fold."""

    spec: BlendSpec
    parts: Sequence[MethodAnswers]
    blend: TrainedMethod

    @cached_property
    def held_out(self) -> Sequence[Recording]:
        count = len(self.blend.calibration_models or self.blend.models)
        return self._mixed([part.held_out[:count] for part in self.parts])

    @cached_property
    def queried(self) -> Sequence[Recording]:
        return self._mixed([part.queried[: len(self.blend.models)] for part in self.parts])

    @cached_property
    def probed(self) -> Sequence[Recording]:
        return self._mixed([part.probed for part in self.parts])

    def _mixed(self, by_part: list[Sequence[Recording]]) -> list[Recording]:
        return [MixedRecording(self.spec, parts) for parts in zip(*by_part, strict=True)]
