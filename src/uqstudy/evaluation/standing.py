"""How a method does on held-out rows. The blend and the choice rest on this alone."""

from typing import Self

import numpy as np

from uqstudy.data.rows import Rows
from uqstudy.evaluation.answers import MethodAnswers
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.options import Options
from uqstudy.tasks.statistics import margin, mean
from uqstudy.tasks.task import Scores, collected, joined


class Standing(Options):
    temperature: float  # that makes the held-out targets likeliest
    factor: float  # under which it competes; see `Validation.tempering`
    loss_terms: Scores  # see `Task.loss_terms`
    loss: float  # see `Task.mixture_loss`
    nll: float
    beats_guessing: bool  # clearly

    @classmethod
    def of(cls, answers: MethodAnswers, rows: StudyRows, repeat: int = 0) -> Self:
        task, validation = rows.task, rows.validation(answers, repeat)
        calibrator = validation.tempering(task, rows.settings.coverage)
        tempered = validation.answers(task, calibrator)
        loss_terms = joined(list(map(task.loss_terms, tempered)))
        nll, held_out = collected(tempered, "nll"), Rows.joined([part.rows for part in tempered])
        gain = task.guessing_nll(rows.data.train, held_out) - nll
        luck = margin(gain, held_out.group, held_out.weight) or 0
        return cls(
            temperature=validation.temperature,
            factor=calibrator.factor,
            loss_terms=loss_terms,
            loss=task.mixture_loss([loss_terms])(np.ones(1)),
            nll=mean(nll, held_out.weight),
            beats_guessing=mean(gain, held_out.weight) > luck,
        )
