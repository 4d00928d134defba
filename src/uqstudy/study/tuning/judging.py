"""Scores a candidate on validation rows, and tells whether it can still overtake another."""

import math
from collections.abc import Sequence

import numpy as np

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.validation import MAX_OUT_OF_FOLD_ROWS, Validation
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.distributions.predictive import Predictive
from uqstudy.models.predictor import Predictor
from uqstudy.options import Options
from uqstudy.tasks.intervals import standard_error
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.statistics import mean
from uqstudy.tasks.task import collected, joined

BLOCKS = 20  # of rows, from whose spread the luck in a difference is estimated
WORTH_HAVING = 0.01  # a smaller share of the loss is not worth training a rival on more folds


class Score(Options):
    """A candidate's calibrated loss on some validation rows."""

    loss: float  # that decides
    validation_loss: float  # which is the same, but for the recipe of a real target
    disagreement: float | None  # the epistemic share of its uncertainty. None for a single member
    rows: int
    by_block: list[float]

    def joined(self, other: "Score") -> "Score":
        means = {
            name: mean(np.array([getattr(self, name), value]), np.array([self.rows, other.rows]))
            for name in ("loss", "validation_loss", "disagreement")
            if (value := getattr(other, name)) is not None
        }
        sums = {"rows": self.rows + other.rows, "by_block": self.by_block + other.by_block}
        return self.model_copy(update=means | sums)

    def may_overtake(self, leader: "Score") -> bool:
        """Whether a standard error of luck would put it ahead by a share that is worth having."""
        error = standard_error(np.subtract(self.by_block, leader.by_block))
        return error is None or self.loss - error.size < (1 - WORTH_HAVING) * leader.loss


def score_of(
    models: Sequence[Predictor], folds: range, data: Prepared, of_recipe: bool
) -> Score | None:
    """The validation loss that also chooses what ships, or None if it is not finite.

    A recipe for a real target is judged by the geometric mean of that and exp(NLL), both in the
    target's units. Where the noise varies widely, the CRPS sees only the noisiest few rows.
    """
    task = task_of(data.schema)
    max_rows = MAX_OUT_OF_FOLD_ROWS // len(data.plan.folds)
    by_fold = [data.validation_rows(repeat).sample(max_rows) for repeat in folds]
    validation = Validation(
        [(model.predict_rows(rows), rows) for model, rows in zip(models, by_fold, strict=True)]
    )
    if not all(predictive.aleatoric.isfinite().all() for predictive, _ in validation.parts):
        return None
    answers = validation.answers(task, Calibrator(coverage=0.5, factor=validation.temperature))
    terms = joined(list(map(task.loss_terms, answers)))
    rows = Rows.joined(by_fold)
    nll = collected(answers, "nll") if of_recipe and task.kind.has_density else None

    def loss_on(positions: np.ndarray | slice) -> float:
        loss = task.mixture_loss([{name: terms[name][positions] for name in terms}])(np.ones(1))
        if nll is None:
            return loss
        return math.sqrt(loss) * float(np.exp(mean(nll[positions], rows.weights[positions]) / 2))

    block_of_row = rows.blocks(BLOCKS)
    losses = [loss_on(slice(None)), *(loss_on(block_of_row == n) for n in np.unique(block_of_row))]
    if not np.isfinite(losses).all():
        return None
    return Score(
        loss=losses[0],
        validation_loss=mean(task.row_losses(terms), rows.weight),
        disagreement=_disagreement([predictive for predictive, _ in validation.parts]),
        rows=len(rows),
        by_block=losses[1:],
    )


def _disagreement(folds: Sequence[Predictive]) -> float | None:
    epistemic = [fold.epistemic.sum() for fold in folds if fold.epistemic is not None]
    total = sum(float(fold.total.sum()) for fold in folds)
    return float(sum(epistemic)) / (total or 1) if epistemic else None
