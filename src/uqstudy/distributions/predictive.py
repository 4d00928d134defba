"""What all predictions share, such as the two parts of uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_exporting

from uqstudy.errors import UserError
from uqstudy.networks.containers import as_tensor, described

TINY = 1e-300  # stands for a probability of 0, whose log is not finite
MAX_ROWS_AT_ONCE, MAX_PARAMS_AT_ONCE = 8192, 2**22  # these bound the memory


class Uncertainty(NamedTuple):
    """The two parts of each row's uncertainty."""

    aleatoric: Tensor
    epistemic: Tensor


def variance_split(means: Tensor, variances: Tensor, weights: Tensor | None = None) -> Uncertainty:
    """The mean of the members' variances, and the variance of their means.

    Both arguments are (members, ...). `weights` (members,) sum to 1, and default to equal.
    """
    _check_members(means, weights)
    if np.shape(variances)[:1] != means.shape[:1]:
        shapes = f"{described(means)} and {described(variances)}"
        raise UserError(f"means and variances should both be (members, ...). They are {shapes}.")
    spread = (means - member_mean(means, weights)).square()
    return Uncertainty(member_mean(variances, weights), member_mean(spread, weights))


def entropy_split(probs: Tensor, weights: Tensor | None = None) -> Uncertainty:
    """The mean of the members' entropies, and the mutual information, in nats.

    `probs` is (members, ..., classes). `weights` (members,) sum to 1, and default to equal.
    """
    _check_members(probs, weights)
    if probs.ndim < 2 or (probs < 0).any():
        culprit = f"One is {probs.min():g}" if probs.ndim > 1 else f"It is {described(probs)}"
        raise UserError(f"probs should be probabilities (members, ..., classes). {culprit}.")
    return entropy_split_around(member_mean(probs, weights), probs, weights)


def _check_members(values: Tensor, weights: Tensor | None) -> None:
    if not isinstance(values, Tensor) or not values.ndim:
        raise UserError(
            f"The members should be a tensor (members, ...). Found {described(values)}."
        )
    if weights is None or is_exporting():
        return
    if (
        not isinstance(weights, Tensor)
        or weights.shape != values.shape[:1]
        or abs(weights.sum() - 1) > 1e-3
    ):
        problem = f"should be a tensor of {len(values)} values that sum to 1."
        raise UserError(f"weights {problem} It is {weights!r:.60}.")


def entropy_split_around(mean: Tensor, probs: Tensor, weights: Tensor | None) -> Uncertainty:
    """`entropy_split`, for a caller that has the members' `mean` already."""
    aleatoric = member_mean(torch.special.entr(probs).sum(-1), weights)
    return Uncertainty(aleatoric, (torch.special.entr(mean).sum(-1) - aleatoric).clamp(min=0))


def member_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted mean over the member axis."""
    if weights is None:
        return values.mean(0)
    if values.ndim <= 2:
        return weights.to(values) @ values
    return (weights.to(values) @ values.flatten(1)).view(values.shape[1:])


class Predictive(ABC):
    """A distribution for each row: the mixture of its members' distributions."""

    weights: Tensor  # (members,), which sum to 1

    @classmethod
    @abstractmethod
    def mix(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        """Returns the mixture of several predictions for the same rows.

        The parts may come from different kinds of model, and be tempered differently. All their
        members become the mixture's, so disagreement between parts counts as epistemic.
        """

    @property
    @abstractmethod
    def params_per_row(self) -> int:
        """How many values it stores for one row, which decides the memory that it takes."""

    @property
    def rows_at_once(self) -> int:
        """How many rows like these to handle together."""
        return int(np.clip(MAX_PARAMS_AT_ONCE // self.params_per_row, 1, MAX_ROWS_AT_ONCE))

    @property
    @abstractmethod
    def mean(self) -> Tensor:
        """The expected target (rows,), or the class probabilities (rows, classes)."""

    @property
    def aleatoric(self) -> Tensor:
        """The noise in the target: the members' mean entropy in nats, or mean variance."""
        return self._cached_split.aleatoric

    @property
    def epistemic(self) -> Tensor | None:
        """The members' disagreement, in the same units, and any doubt that each states itself.

        None for a single member that states none.
        """
        has_part = len(self.weights) > 1 or self._members_split
        return self._cached_split.epistemic if has_part else None

    @property
    def _members_split(self) -> bool:
        """Whether a member's output calls some of its own uncertainty epistemic."""
        return False

    @property
    @abstractmethod
    def member_means(self) -> Tensor:
        """Each member's `mean`: (members, rows), or probabilities (members, rows, classes)."""

    @property
    def diversity(self) -> Tensor | None:
        """How far two different members' answers are apart in each row. None for a single member.

        That is the chance that they predict different classes, or the root-mean-square distance
        of their means.
        """
        different = 1 - self.weights.square().sum()  # the chance of drawing two different members
        if not different > 1e-9:
            return None
        means = self.member_means
        if means.ndim == 2:
            spread = member_mean((means - member_mean(means, self.weights)).square(), self.weights)
            return (2 * spread / different).sqrt()
        weights = self.weights.expand(means.shape[1], -1)
        votes = torch.zeros_like(means[0]).scatter_add_(1, means.argmax(-1).T, weights)
        return (1 - votes.square().sum(-1)).clamp(min=0) / different

    @property
    def total(self) -> Tensor:
        """Both parts together: the mixture's entropy, or its variance."""
        return self.aleatoric if self.epistemic is None else self.aleatoric + self.epistemic

    def log_prob(self, y: Tensor) -> Tensor:
        """The log-probability, or log-density, of one target per row."""
        return (self.member_log_prob(y) + self.weights.log()[:, None]).logsumexp(0)

    @abstractmethod
    def member_log_prob(self, y: Tensor) -> Tensor:
        """Each member's log-probability of the targets: (members, rows)."""

    @abstractmethod
    def entropy_split(self) -> Uncertainty:
        """The members' mean entropy and their mutual information, in nats."""

    @abstractmethod
    def tempered(self, factor: float, each_member: bool = False) -> Self:
        """Returns a copy that is less sure by this factor.

        It divides the log-probabilities of classes: the mixture's, or those of `each_member`. A
        real target's distribution is stretched by it around the mean.
        """

    @abstractmethod
    def _split(self) -> Uncertainty: ...

    @cached_property
    def _cached_split(self) -> Uncertainty:
        return self._split()


def mixed_weights(parts: Sequence[Predictive], weights: Sequence[float]) -> Tensor:
    """Each member's weight in a mixture: its part's weight times its weight within that part."""
    return torch.cat([weight * part.weights for part, weight in zip(parts, weights, strict=True)])


def one_per_row(y: Any, rows: int) -> Tensor:
    """Takes targets as (rows,) or (rows, 1), and returns them as (rows,)."""
    targets = as_tensor(np.asarray(y) if isinstance(y, list | tuple) else y)
    if targets.numel() != rows or targets.squeeze().ndim > 1:
        shape = tuple(targets.shape)
        raise UserError(f"y should hold one target for each of the {rows} rows. It is {shape}.")
    return targets.flatten()
