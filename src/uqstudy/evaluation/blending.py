"""Chooses the blend's parts and weights from out-of-fold predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from uqstudy.calibration.temperature import wrong_label_log_prob
from uqstudy.calibration.validation import Validation
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.results import BlendPart
from uqstudy.models.blend import Blend, BlendSpec
from uqstudy.models.predictor import Predictor
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

ROUNDS = 20  # so weights are multiples of a twentieth or more
MAX_PARTS = 4
QUANTILES = 32


@dataclass(frozen=True)
class ValidationLoss:
    """What choosing needs to know of one method's calibrated validation predictions.

    The loss of classes counts one more row, with a wrong label: the mean of all rows' NLLs for
    a class not their own. Without it, the most overconfident model wins an easy table.
    """

    temperature: float
    rows: Tensor  # each row's CRPS; or each row's NLL, and then each one's for its wrong label
    shares: Tensor  # of those in the loss
    quantiles: Tensor | None  # (rows, QUANTILES), for a real target

    @classmethod
    def of(cls, validation: Validation) -> "ValidationLoss":
        if validation.real:
            crps = validation.collect(_crps)
            shares = torch.full_like(crps, 1 / len(crps))
            return cls(validation.temperature, crps, shares, validation.collect(_quantiles))
        nll = validation.nll
        shares = torch.cat([torch.ones_like(nll), torch.ones_like(nll) / len(nll)]) / (len(nll) + 1)
        rows = torch.cat([nll, -validation.collect(wrong_label_log_prob)])
        return cls(validation.temperature, rows, shares, None)

    @property
    def mean(self) -> float:
        return float(self.rows @ self.shares)


def choose_blend(losses: Mapping[str, ValidationLoss]) -> list[BlendPart]:
    """Selects methods greedily, with replacement (Caruana et al. 2004).

    Each round adds one more vote to the method that lowers the mixture's loss most. The best
    round's votes are the weights, so the blend is never worse on these rows than its best part.
    """
    loss_of, votes = mixture_loss(list(losses.values())), np.zeros(len(losses))
    best, lowest = votes, np.inf
    for _ in range(ROUNDS):
        options = votes + np.eye(len(losses))
        options = options[np.count_nonzero(options, 1) <= MAX_PARTS]
        scores = [loss_of(option / option.sum()) for option in options]
        votes = options[np.argmin(scores)]
        if min(scores) < lowest - 1e-12:
            best, lowest = votes / votes.sum(), min(scores)
    parts = [
        BlendPart(method=key, weight=float(weight), temperature=own.temperature)
        for (key, own), weight in zip(losses.items(), best, strict=True)
        if weight
    ]
    return sorted(parts, key=lambda part: -part.weight)


def mixture_loss(losses: Sequence[ValidationLoss]) -> Callable[[Values], float]:
    """Returns the function from the methods' weights to the mean loss of their mixture.

    A mixture's CRPS is `sum_i w_i CRPS_i - sum_{i<j} w_i w_j D_ij`, where `D_ij` is the integral of
    the squared difference between two CDFs. Trying weights therefore needs no new predictions.
    """
    rows = torch.stack([own.rows for own in losses]).numpy()
    quantiles = [own.quantiles for own in losses if own.quantiles is not None]
    if not quantiles:
        probs, shares = np.exp(-rows), losses[0].shares.numpy()
        return lambda weights: float(-np.log((weights @ probs).clip(1e-300)) @ shares)
    distances, means = np.zeros((len(losses), len(losses))), rows.mean(1)
    for i, j in combinations(range(len(losses)), 2):
        distances[i, j] = _cramer_distance(quantiles[i], quantiles[j])
    return lambda weights: float(weights @ means - weights @ distances @ weights)


def blend_by_fold(
    parts: Sequence[BlendPart], models: Mapping[str, Sequence[Predictor]]
) -> list[Predictor]:
    """Mixes the parts' models of each fold, so that the blend too has out-of-fold predictions."""
    spec = BlendSpec(
        weights=[part.weight for part in parts], temperatures=[part.temperature for part in parts]
    )
    return [Blend(spec, own) for own in zip(*(models[part.method] for part in parts), strict=True)]


def _crps(predictive: Predictive, y: Tensor) -> Tensor:
    assert isinstance(predictive, RealPredictive)
    return predictive.crps(y)


def _quantiles(predictive: Predictive, _: Tensor) -> Tensor:
    assert isinstance(predictive, RealPredictive)
    return predictive.quantile_grid(QUANTILES)


def _cramer_distance(one: Tensor, other: Tensor) -> float:
    """The mean over rows of the integral of (F - G)², where the quantiles make each CDF's steps."""
    points, order = torch.cat([one, other], 1).sort()
    gap = torch.where(order < QUANTILES, 1, -1).cumsum(1)[:, :-1] / QUANTILES
    return float((gap.square() * points.diff()).sum(1).mean())
