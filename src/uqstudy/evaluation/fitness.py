"""How a method serves each purpose on rows that the report does not use. The choice reads it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.validation import HeldOut, Validation
from uqstudy.data.rows import Rows
from uqstudy.evaluation.answers import MethodAnswers, answered
from uqstudy.evaluation.own_metrics import metric_inputs, metric_values
from uqstudy.evaluation.queries import (
    CALIBRATION,
    FAMILIAR,
    MADE_UP,
    MADE_UP_ROWS,
    TRAINING,
    Queries,
)
from uqstudy.evaluation.standing import BLOCKS, Standing
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.options import Options
from uqstudy.tasks.intervals import jackknifed, pseudo_values
from uqstudy.tasks.statistics import Values, aurc, auroc, of_rows
from uqstudy.tasks.task import Answers, Scores, collected, joined

MOST_GAINED = 0.5  # of the loss, by averaging. Beyond it, the estimate is no longer sound
RowMask = NDArray[np.bool_]


class Fitness(Options):
    """How well one method serves each purpose on held-out rows."""

    by_block: Scores  # by purpose: values whose mean is the metric of one fold's model
    shift_terms: Scores  # see `Task.loss_terms`
    averaging_gain: float  # how much less familiar loss the average of all fold models has

    @classmethod
    def on_familiar_rows(cls, standing: Standing) -> Self:
        """The fitness of a method that ships whatever its results, from its standing alone."""
        return cls(
            by_block={"familiar": standing.by_block.mean(0)}, shift_terms={}, averaging_gain=0
        )


@dataclass(frozen=True)
class FitnessJudge:
    """Computes a method's `Fitness` from its recorded answers."""

    answers: MethodAnswers
    standing: Standing
    rows: StudyRows
    queries: list[Queries]  # of each fold

    def fitness(self) -> Fitness:
        """The method's fitness.

        Leaves out a purpose that has no rows, or whose metric is not defined on them.
        """
        shift_terms, shift = self._under_shift()
        by_purpose = {
            "familiar": self.standing.by_block.mean(0),
            "shift": shift,
            "novelty": self._novelty(),
            "rejection": self._rejection(),
            **self._user_metrics(),
        }
        return Fitness(
            by_block={
                purpose: values
                for purpose, values in by_purpose.items()
                if len(values) and np.isfinite(values).all()
            },
            shift_terms=shift_terms,
            averaging_gain=self._averaging_gain(),
        )

    def _under_shift(self) -> tuple[Scores, Values]:
        """The loss terms and the loss by block, with the same weight for every kind of shift."""
        task = self.rows.task
        queries = self.queries[0]
        terms = []
        units = []
        for kind in queries.headlined:
            answers = self._probed(queries.judged[kind], self._tempering)
            of_kind = joined(list(map(task.loss_terms, answers)))
            terms.append(of_kind | {"weight": of_kind["weight"] / of_kind["weight"].sum()})
            units.append(Rows.joined([part.rows for part in answers]).unit_numbers)
        all_terms = joined(terms)
        blocks = np.unique(np.concatenate(units), return_inverse=True)[1] % BLOCKS
        losses = task.row_losses(all_terms)
        return all_terms, pseudo_values(losses, all_terms["weight"], blocks, blocks.max() + 1)

    def _novelty(self) -> Values:
        """The AUROC for the kind of unfamiliar row that is hardest to notice."""
        as_trained = self._tempering.uncalibrated()

        def uncertainty(*names: str) -> Values:
            answers = [part for name in names for part in self._probed(name, as_trained)]
            return collected(answers, "uncertainty") if answers else np.empty(0)

        familiar = uncertainty(FAMILIAR)
        kinds = [uncertainty(*names) for names in self.queries[0].unfamiliar.values()]
        if min(map(len, kinds)) < 2:
            return np.empty(0)
        blocks = np.arange(max(map(len, [familiar, *kinds]))) % BLOCKS

        def lowest(included: RowMask) -> float:
            ordinary = familiar[included[: len(familiar)]]
            return min(auroc(ordinary, scores[included[: len(scores)]]) for scores in kinds)

        return _by_block(lowest, blocks) if len(familiar) > 1 else np.empty(0)

    def _rejection(self) -> Values:
        answers = self._validation.answers(self.rows.task, self._tempering)
        rows = self._held_out
        doubt, errors = (collected(answers, n) for n in ("expected_squared_errors", "errors"))

        def area(included: RowMask) -> float:
            return aurc(doubt[included], errors[included], of_rows(rows.weight, included))

        return _by_block(area, rows.blocks(BLOCKS))

    def _user_metrics(self) -> Scores:
        task = self.rows.task
        metrics = self.rows.settings.metrics
        if not metrics:
            return {}
        calibrator = self.rows.calibrator_for_choice(self._validation)
        rows = self._held_out
        columns = joined([part.columns() for part in self._validation.answers(task, calibrator)])
        target, frame = metric_inputs(task, rows, columns)

        def of_metric(name: str) -> Values:
            def value(included: RowMask) -> float:
                return metric_values({name: metrics[name]}, target[included], frame[included])[name]

            return _by_block(value, rows.blocks(BLOCKS))

        return {name: of_metric(name) for name in metrics}

    def _averaging_gain(self) -> float:
        """What averaging the folds gains, by how they disagree on inputs that none has seen."""
        recordings = self.answers.queried[: len(self.rows.data.plan.folds)]
        queries = self.rows.queries
        if len(recordings) == 1:
            return 0.0
        name = next(name for name in (CALIBRATION, MADE_UP, TRAINING) if name in queries.sets)
        step = 1 + (len(queries.sets[name]) - 1) // MADE_UP_ROWS
        rows = queries.sets[name].take(slice(None, None, step))
        start = queries.starts[name]
        models = [
            answered(recording, rows, start, step)[0].tempered(self.standing.factor)
            for recording in recordings
        ]
        loss = self.standing.loss
        return min(self.rows.task.averaging_gain(models, loss), MOST_GAINED * loss)

    def _probed(self, name: str, calibrator: Calibrator) -> list[Answers[Any]]:
        """Each fold model's answers for its part of one set."""
        parts: list[HeldOut] = [
            answered(recording, queries.sets[name], queries.starts[name])
            for recording, queries in zip(self.answers.probed, self.queries, strict=False)
            if queries.sets[name]
        ]
        return Validation(parts).answers(self.rows.task, calibrator)

    @cached_property
    def _tempering(self) -> Calibrator:
        return Calibrator(coverage=self.rows.settings.coverage, factor=self.standing.factor)

    @cached_property
    def _validation(self) -> Validation:
        return replace(self.rows.validation(self.answers), fitted=self.standing.temperature)

    @cached_property
    def _held_out(self) -> Rows:
        return Rows.joined([rows for _, rows in self._validation.parts])


def _by_block(statistic: Callable[[RowMask], float], block_of_row: NDArray[np.intp]) -> Values:
    whole = statistic(block_of_row >= 0)
    blocks = np.unique(block_of_row)
    if len(blocks) == 1:
        return np.array([whole])
    return jackknifed(whole, [statistic(block_of_row != block) for block in blocks])
