"""A method's loss on familiar held-out rows, on which the blend and the choice rest."""

import math
from typing import Any, Self

import numpy as np

from uqstudy.data.rows import Rows
from uqstudy.evaluation.answers import MethodAnswers
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.options import Options
from uqstudy.tasks.intervals import margin, pseudo_values
from uqstudy.tasks.statistics import mean
from uqstudy.tasks.task import Scores, collected, joined

BLOCKS = 20  # of held-out rows, from whose spread the luck in a difference is estimated


class Standing(Options):
    """A method's temperature and loss on its held-out rows."""

    temperature: float  # that makes the held-out targets likeliest
    factor: float  # under which it competes; see `Validation.tempering`
    loss_terms: Scores  # see `Task.loss_terms`
    loss: float  # see `Task.mixture_loss`
    by_block: Any  # (folds, blocks), whose mean is the loss
    nll: float
    beats_guessing: bool  # clearly

    @classmethod
    def of(cls, answers: MethodAnswers, rows: StudyRows, repeat: int = 0) -> Self:
        task = rows.task
        validation = rows.validation(answers, repeat)
        calibrator = validation.tempering(task, rows.settings.coverage)
        tempered = validation.answers(task, calibrator)
        loss_terms = joined(list(map(task.loss_terms, tempered)))
        nll = collected(tempered, "nll")
        held_out = Rows.joined([part.rows for part in tempered])
        gain = task.guessing_nll(rows.data.train, held_out) - nll
        luck = margin(gain, held_out.group, held_out.weight) or 0
        blocks = held_out.blocks(BLOCKS)
        folds = len(tempered)
        fold_of_row = np.arange(folds).repeat([len(part.rows) for part in tempered])
        cells = blocks * folds + fold_of_row
        shape = (blocks.max() + 1, folds)
        by_cell = pseudo_values(
            task.row_losses(loss_terms), held_out.weights, cells, math.prod(shape)
        )
        return cls(
            temperature=validation.temperature,
            factor=calibrator.factor,
            loss_terms=loss_terms,
            loss=task.mixture_loss([loss_terms])(np.ones(1)),
            by_block=by_cell.reshape(shape).T.copy(),
            nll=mean(nll, held_out.weight),
            beats_guessing=mean(gain, held_out.weight) > luck,
        )
