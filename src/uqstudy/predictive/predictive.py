"""What predictions of classes and of real targets have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from uqstudy.errors import UserError
from uqstudy.networks.inputs import as_tensor
from uqstudy.predictive.splits import Split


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
    @abstractmethod
    def mean(self) -> Tensor:
        """The expected target (rows,), or the class probabilities (rows, classes)."""

    @property
    def aleatoric(self) -> Tensor:
        """The noise in the target: the members' mean entropy in nats, or mean variance."""
        return self._cached_split.aleatoric

    @property
    def epistemic(self) -> Tensor | None:
        """The members' disagreement, in the same units. None for a single member."""
        return self._cached_split.epistemic if len(self.weights) > 1 else None

    @property
    def unfamiliarity(self) -> Tensor:
        """The epistemic part or, for a single network, its whole uncertainty."""
        return self.aleatoric if self.epistemic is None else self.epistemic

    def log_prob(self, y: Tensor) -> Tensor:
        """The log-probability, or log-density, of one target per row."""
        return (self.member_log_prob(y) + self.weights.log()[:, None]).logsumexp(0)

    @abstractmethod
    def member_log_prob(self, y: Tensor) -> Tensor:
        """Each member's log-probability of the targets: (members, rows)."""

    @abstractmethod
    def entropy_split(self) -> Split:
        """The members' mean entropy and their mutual information, in nats."""

    @abstractmethod
    def tempered(self, factor: float) -> Self:
        """Returns a copy that is less sure by this factor.

        Logits are divided by it. A real target's distribution is stretched by it around the mean.
        """

    @abstractmethod
    def _split(self) -> Split: ...

    @cached_property
    def _cached_split(self) -> Split:
        return self._split()


def mixed_weights(parts: Sequence[Predictive], weights: Sequence[float]) -> Tensor:
    """Each member's weight in a mixture: its part's weight times its weight within that part."""
    return torch.cat([weight * part.weights for part, weight in zip(parts, weights, strict=True)])


def one_per_row(y: Any, rows: int) -> Tensor:
    """Takes targets as (rows,) or (rows, 1), and returns them as (rows,)."""
    targets = torch.tensor(y, dtype=torch.float64) if isinstance(y, list | tuple) else as_tensor(y)
    if targets.numel() != rows or targets.squeeze().ndim > 1:
        shape = tuple(targets.shape)
        raise UserError(f"y should hold one target for each of the {rows} rows. It is {shape}.")
    return targets.flatten()
