"""Total uncertainty as an aleatoric and an epistemic part."""

from typing import NamedTuple

import torch
from torch import Tensor


class Split(NamedTuple):
    aleatoric: Tensor
    epistemic: Tensor


def variance_split(means: Tensor, variances: Tensor, weights: Tensor | None = None) -> Split:
    """The mean of the members' variances, and the variance of their means.

    Both arguments are (members, ...). `weights` (members,) sum to 1, and default to equal.
    """
    spread = (means - average(means, weights)).square()
    return Split(average(variances, weights), average(spread, weights))


def entropy_split(probs: Tensor, weights: Tensor | None = None) -> Split:
    """The mean of the members' entropies, and the mutual information, in nats.

    `probs` is (members, ..., classes). `weights` (members,) sum to 1, and default to equal.
    """
    aleatoric = average(torch.special.entr(probs).sum(-1), weights)
    total = torch.special.entr(average(probs, weights)).sum(-1)
    return Split(aleatoric, (total - aleatoric).clamp(min=0))


def average(values: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted mean over the member axis."""
    return values.mean(0) if weights is None else torch.tensordot(weights.to(values), values, 1)
