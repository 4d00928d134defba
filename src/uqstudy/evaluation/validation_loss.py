"""The loss that chooses the blend's weights and the model to ship. It never sees a test row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uqstudy.calibration.temperature import wrong_label_log_prob
from uqstudy.calibration.validation import Validation
from uqstudy.evaluation.metrics import Values
from uqstudy.predictive.real import RealPredictive

QUANTILES = 32
RMSE_WEIGHT = 0.5  # a Gaussian's CRPS is about half of its RMSE, so the two count alike


class ValidationLoss(ABC):
    """Keeps enough of one method's calibrated predictions to score any mixture with others."""

    def __init__(self, validation: Validation) -> None:
        self.temperature = validation.temperature

    @classmethod
    @abstractmethod
    def of_mixture(cls, methods: Sequence[Self]) -> Callable[[Values], float]:
        """Returns the function from the methods' weights to the loss of their mixture."""

    @property
    def value(self) -> float:
        return self.of_mixture([self])(np.ones(1))


def validation_loss(validation: Validation) -> ValidationLoss:
    return RealLoss(validation) if validation.real else ClassLoss(validation)


class ClassLoss(ValidationLoss):
    """The mean NLL, counting one more row that has a wrong label.

    That row's NLL is the mean of all rows' NLLs for a class other than their own. Without it, the
    most overconfident model would win on a table where no validation row is misclassified.
    """

    def __init__(self, validation: Validation) -> None:
        super().__init__(validation)
        log_probs = torch.stack([-validation.nll, validation.collect(wrong_label_log_prob)])
        self.probs = log_probs.exp().numpy()  # of the true and of a wrong class (2, rows)

    @classmethod
    def of_mixture(cls, methods: Sequence[Self]) -> Callable[[Values], float]:
        probs = np.stack([method.probs for method in methods], -1)

        def loss(weights: Values) -> float:
            true, wrong = -np.log((probs @ weights).clip(1e-300))
            return float((true.sum() + wrong.mean()) / (len(true) + 1))

        return loss


class RealLoss(ValidationLoss):
    """The mean CRPS plus half the RMSE. Unlike the NLL, neither rewards a spike on tied values.

    The CRPS alone would hardly notice a mean that is far off in a few rows.
    """

    def __init__(self, validation: Validation) -> None:
        super().__init__(validation)
        parts = [(own.tempered(self.temperature), y) for own, y in validation.parts]
        real = [(own, y) for own, y in parts if isinstance(own, RealPredictive)]
        self.crps = float(torch.cat([own.crps(y) for own, y in real]).mean())
        self.errors = torch.cat([own.mean - y for own, y in real]).numpy()
        self.quantiles = torch.cat([own.quantile_grid(QUANTILES) for own, _ in real])

    @classmethod
    def of_mixture(cls, methods: Sequence[Self]) -> Callable[[Values], float]:
        """A mixture's CRPS is `sum_i w_i CRPS_i - sum_{i<j} w_i w_j D_ij`, for the distances D."""
        crps = np.array([method.crps for method in methods])
        errors = np.stack([method.errors for method in methods], -1)
        distances = np.zeros((len(methods), len(methods)))
        for i, j in combinations(range(len(methods)), 2):
            distances[i, j] = _cramer_distance(methods[i].quantiles, methods[j].quantiles)

        def loss(weights: Values) -> float:
            rmse = np.sqrt(np.square(errors @ weights).mean())
            return float(weights @ crps - weights @ distances @ weights + RMSE_WEIGHT * rmse)

        return loss


def _cramer_distance(one: Tensor, other: Tensor) -> float:
    """The mean over rows of the integral of (F - G)², where the quantiles make each CDF's steps."""
    points, order = torch.cat([one, other], 1).sort()
    gap = torch.where(order < QUANTILES, 1, -1).cumsum(1)[:, :-1] / QUANTILES
    return float((gap.square() * points.diff()).sum(1).mean())
