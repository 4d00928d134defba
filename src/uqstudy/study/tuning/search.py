"""Races the candidates of one search over the folds, and drops those that cannot win."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from uqstudy.data.prepared import Prepared
from uqstudy.errors import SettingError
from uqstudy.files.cache import Cache
from uqstudy.methods.method import Method
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.shapes import shape_of
from uqstudy.options import AUTO, Options
from uqstudy.study.run_config import MethodConfig
from uqstudy.study.tuning.candidates import EPOCHS, Candidate, first_candidates, lengths
from uqstudy.study.tuning.judging import Score, score_of
from uqstudy.tasks.metrics import TERMS
from uqstudy.training.executor import Executor
from uqstudy.training.history import Trial

HEAT_ROWS = 200  # the heat takes as many folds as validate on so many rows
FINALISTS = 4  # at most
LENGTHENED = 3  # how many of the best candidates may train for twice as long
STILL_IMPROVING = 0.5  # the share of its epochs after which such a candidate's best one came
GAIN_FOR_DOUBLING = 0.005  # the share of the loss that is worth twice the time of every network
EQUAL = 0.005  # the share of the loss within which two of a method's settings count as equal
DEARER = 1.25  # the ratio of FLOPs from which one of those counts as the dearer
VANISHED = 0.1  # of `Terms.collapsed_below`, which is for shifted rows


class Attempt(Options):
    """A candidate as trained on the first few folds, or on some later ones."""

    values: Candidate
    folds: int
    score: Score | None = None  # None if it diverged
    best_epoch: int | None = None
    predict_flops: int | None = None
    seconds: float = 0.0

    @property
    def loss(self) -> float:
        return self.score.loss if self.score else math.inf

    @property
    def disagreement(self) -> float | None:
        return self.score.disagreement if self.score else None

    def followed_by(self, later: "Attempt") -> "Attempt":
        sums = {"folds": self.folds + later.folds, "seconds": self.seconds + later.seconds}
        score = self.score and later.score and self.score.joined(later.score)
        return later.model_copy(update=sums | {"score": score})


@dataclass
class Search(ABC):
    """A race of candidates.

    All candidates run a heat, and those that may still win a final on the other judging folds.

    With `epochs: auto`, the best then train longer, for as long as that pays.
    """

    config: MethodConfig
    data: Prepared
    executor: Executor
    cache: Cache  # whose `code` also covers the rows, and any base that the method starts from
    of_recipe: ClassVar[bool] = False

    @abstractmethod
    def attempts(self, candidates: list[Candidate], folds: range) -> list[Attempt]:
        """Trains each candidate on these folds, or finds that in the cache."""

    def run(self) -> list[Trial]:
        """Returns a trial for each candidate. One is chosen."""
        heat = self.attempts(self.candidates, self.heat)
        finalists = self._finalists(heat)
        if self.final and (len(finalists) > 1 or self.searches_length):
            later = self.attempts([attempt.values for attempt in finalists], self.final)
            finalists = list(map(Attempt.followed_by, finalists, later))
        tried = [
            next((final for final in finalists if final.values == first.values), first)
            for first in heat
        ]
        winner = self._preferred(finalists)
        if winner.score is None:
            raise self._all_diverged(len(heat))

        leaders = list(filter(_still_improves, _best(finalists, LENGTHENED)))
        for epochs in lengths(self.config)[1:] if self.searches_length and leaders else ():
            longer = [attempt.values | {EPOCHS: epochs} for attempt in leaders]
            tried += (attempts := self.attempts(longer, range(self.final.stop)))
            leaders = _best(attempts, 1)
            if leaders[0].loss > (1 - GAIN_FOR_DOUBLING) * winner.loss:
                break
            winner = leaders[0]
        return [_trial(attempt, attempt is winner) for attempt in tried]

    @cached_property
    def candidates(self) -> list[Candidate]:
        return first_candidates(self.config, *shape_of(self.data))

    @property
    def searches_length(self) -> bool:
        return self.config.candidates.get(EPOCHS) == AUTO

    @property
    def heat(self) -> range:
        needed = math.ceil(HEAT_ROWS / len(self.data.plan.folds[0].validation))
        return range(min(needed, self._judging_folds))

    @property
    def final(self) -> range:
        return range(self.heat.stop, self._judging_folds)

    @property
    def _judging_folds(self) -> int:
        return min(self.config.repeats, self.config.tune.folds)

    def judged(self, values: Candidate, trained: TrainedMethod | None, folds: range) -> Attempt:
        if trained is None:
            return Attempt(values=values, folds=len(folds))
        return Attempt(
            values=values,
            folds=len(folds),
            score=score_of(trained.models, folds, self.data, self.of_recipe),
            best_epoch=trained.history.curves[0].best_epoch if self.of_recipe else None,
            predict_flops=trained.models[0].costs().predict_flops,
        )

    def config_of(self, values: Candidate) -> MethodConfig:
        """A candidate's settings, with the default members so that `heads` repeats no trial."""
        method = self.config.method
        fields = type(method).model_fields
        counts = method.counts if isinstance(method, Method) else {}
        counts.pop("samples", None)  # which are only drawn
        sizes = {f"method.{n}": fields[n].default for n in counts if not fields[n].is_required()}
        return self.config.with_values(sizes | values | {"repeats": self._judging_folds})

    def _finalists(self, heat: list[Attempt]) -> list[Attempt]:
        """Those that go on to the final.

        A recipe that is behind may yet gain most from a longer training, so a few stay.
        """
        leader = self._preferred(heat)
        rivals = _best([a for a in self._still_itself(heat) if a is not leader], FINALISTS - 1)
        if leader.score is None:
            raise self._all_diverged(len(heat))
        staying = LENGTHENED - 1 if self.searches_length else 0
        return [leader] + [
            rival
            for place, rival in enumerate(rivals)
            if rival.score and (place < staying or rival.score.may_overtake(leader.score))
        ]

    def _preferred(self, attempts: list[Attempt]) -> Attempt:
        """The best. Of a method's equal settings it is a cheap one, with the widest posterior."""
        ranked = _best(self._still_itself(attempts), len(attempts))
        best = ranked[0]
        if self.of_recipe or best.score is None:
            return best
        equal = [attempt for attempt in ranked if attempt.loss <= (1 + EQUAL) * best.loss]
        fewest_flops = min(attempt.predict_flops or 0 for attempt in equal)
        cheap = [
            attempt for attempt in equal if (attempt.predict_flops or 0) <= DEARER * fewest_flops
        ]
        return max(cheap, key=lambda attempt: attempt.disagreement or 0)

    def _still_itself(self, attempts: list[Attempt]) -> list[Attempt]:
        """Leaves out those whose members all but agree, unless no other is left."""
        least = VANISHED * TERMS[self.data.schema.task].collapsed_below
        trained = [attempt for attempt in attempts if attempt.score]
        alive = [a for a in trained if a.disagreement is None or a.disagreement >= least]
        return alive or attempts

    def _all_diverged(self, count: int) -> SettingError:
        names = list(self.config.candidates)
        return SettingError(
            next((n for n in names if n.endswith(".lr")), names[0]).removeprefix("method."),
            f"all {count} candidates diverged. Correct any wild values that a warning "
            "named. Otherwise lower the learning rate, for example tenfold.",
        )


def _best(attempts: Sequence[Attempt], count: int) -> list[Attempt]:
    return sorted(attempts, key=lambda attempt: attempt.loss)[:count]


def _still_improves(attempt: Attempt) -> bool:
    if attempt.score is None or EPOCHS not in attempt.values:
        return False
    return not attempt.best_epoch or attempt.best_epoch > STILL_IMPROVING * attempt.values[EPOCHS]


def _trial(attempt: Attempt, chosen: bool) -> Trial:
    fields = attempt.model_dump(exclude={"score"})
    scores = (
        attempt.score.model_dump(exclude={"rows", "by_block"}) if attempt.score else {"loss": None}
    )
    return Trial(**fields, **scores, chosen=chosen)
