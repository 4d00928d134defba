"""Split-conformal prediction sets and intervals (Vovk et al. 2005)."""

import math

import torch
from torch import Tensor

from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive


def scores(predictive: Predictive, y: Tensor) -> Tensor:
    """Returns each row's nonconformity score, from 0 (the target fits well) to 1.

    For a class, it is 1 minus its probability. For a real target, it is the coverage of the
    narrowest central interval that holds it.
    """
    if isinstance(predictive, RealPredictive):
        return (2 * predictive.cdf(y) - 1).abs()
    return 1 - predictive.mean.gather(1, y[:, None]).squeeze(1)


def bound(scores: Tensor, coverage: float) -> float:
    """Returns the ceil((n + 1) × coverage)th smallest of n scores, or infinity if n is too small.

    A new row's score is at most this bound with probability `coverage` or more.
    """
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(scores.kthvalue(rank).values) if rank <= len(scores) else math.inf


def rows_needed(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 9))


def bounded_sets(predictive: ClassPredictive, bound: Tensor) -> Tensor:
    """Returns (rows, classes), for a `bound` that broadcasts to that shape.

    The likeliest class is always in, which can only add coverage.
    """
    return (1 - predictive.probs <= bound).scatter(1, predictive.prediction[:, None], True)


def mass_sets(predictive: ClassPredictive, coverage: float) -> Tensor:
    """The fewest classes that hold this much probability, with no guarantee."""
    probs, order = predictive.probs.sort(descending=True, stable=True)
    needed = probs.cumsum(-1) - probs < coverage
    return torch.zeros_like(needed).scatter(1, order, needed)
