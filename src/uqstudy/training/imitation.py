"""The loss by which a student learns a teacher's answers.

A student has two heads. Their mixture learns the teacher's distribution, and their disagreement its
epistemic value, so the student is an ensemble like any other. The network's outputs are the heads'
mean and half of their difference.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.predictive import Predictive, variance_split
from uqstudy.distributions.real import RealPredictive
from uqstudy.distributions.target import Targets
from uqstudy.training.objective import Objective

DRAWS = 12  # of a number, for each row
LEAST_EPISTEMIC = 1e-4  # added under a square root, whose slope at 0 is infinite
MEAN_WEIGHT = 2.0
EPISTEMIC_WEIGHT = 1.0


def lesson(teacher: Predictive, shift: Any = 0.0, unit: Any = 1.0) -> Tensor:
    """What a student is to learn of each row: (rows, values).

    That is the epistemic value, and then the probabilities or else the mean, the variance and some
    draws of `(target - shift) / unit`.
    """
    epistemic = torch.zeros(len(teacher.mean)) if teacher.epistemic is None else teacher.epistemic
    if isinstance(teacher, ClassPredictive):
        return torch.column_stack([epistemic, teacher.probs]).float()
    assert isinstance(teacher, RealPredictive)
    mean, draws = ((values - shift) / unit for values in (teacher.mean, teacher.sample(DRAWS)))
    share = epistemic / teacher.variance
    return torch.column_stack([share, mean, teacher.variance / unit**2, draws.T]).float()


def both_heads(values: Tensor, axis: int) -> Tensor:
    """Turns a mean and a half difference, end to end along the axis, into (2, ...)."""
    mean, half = values.chunk(2, axis)
    return torch.stack([mean + half, mean - half])


@dataclass(frozen=True, kw_only=True)
class Imitation(Objective):
    """Its targets are a `lesson` for each row."""

    last_layer: nn.Module  # of the output
    exposure: float = 1.0  # at which a count's lessons are

    def targets(self, params: Tensor, y: Tensor) -> Targets:
        return Targets(y)

    def row_nll(self, params: Tensor, targets: Targets) -> Tensor:
        heads = self.last_layer(both_heads(params, -1))
        of_teacher, lessons = targets.y.tensor_split([1], -1)
        score = self._of_classes if self.output.task == "classification" else self._of_numbers
        loss, of_student = score(heads, lessons)
        # The second term asks for the teacher's epistemic uncertainty.
        gap = (of_student[..., None] + LEAST_EPISTEMIC).sqrt() - (
            of_teacher + LEAST_EPISTEMIC
        ).sqrt()
        return loss[..., None] + EPISTEMIC_WEIGHT * gap.square()

    def _of_classes(self, logits: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(-1)
        mixture = log_probs[0].logaddexp(log_probs[1]) - math.log(2)
        information = (log_probs.exp() * (log_probs - mixture)).sum(-1).mean(0)
        return -(probs * mixture).sum(-1), information.clamp(min=0)

    def _of_numbers(self, heads: Tensor, lessons: Tensor) -> tuple[Tensor, Tensor]:
        """A few draws tell the shape. The mean is known exactly, and so gets a term of its own."""
        mean = lessons[..., 0]
        variance = lessons[..., 1]
        draws = lessons[..., 2:]
        distribution: Any = self.output.distribution(heads).exposed(torch.tensor(self.exposure))
        log_probs = distribution.log_prob(draws)
        means, variances = distribution.moments()
        nll = math.log(2) - log_probs[0].logaddexp(log_probs[1]).mean(-1)
        error = ((means.mean(0) - mean).square() / variance).log1p()
        share = variance_split(means, variances).epistemic / variance
        return (nll + MEAN_WEIGHT * error).float(), share.float()
