"""What predictions of classes and of real targets have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from uqstudy.core.predictive.splits import Split


@dataclass(frozen=True)
class Predictive(ABC):
    """A distribution for each row: the mixture of its members' distributions."""

    _numbers: Tensor  # (members, rows, outputs), float64
    weights: Tensor  # (members,)

    @property
    @abstractmethod
    def mean(self) -> Tensor:
        """The expected target (rows,), or the class probabilities (rows, classes)."""

    @property
    def aleatoric(self) -> Tensor:
        """The noise that members agree on: nats for classes, a variance for real targets."""
        return self._parts.aleatoric

    @property
    def epistemic(self) -> Tensor | None:
        """The members' disagreement, in the same units. A single network has none to show."""
        return self._parts.epistemic if len(self.weights) > 1 else None

    @property
    def unfamiliarity(self) -> Tensor:
        """The epistemic part or, for a single network, its whole uncertainty."""
        return self.aleatoric if self.epistemic is None else self.epistemic

    def log_prob(self, y: Tensor) -> Tensor:
        """The log-probability, or log-density, of one target per row."""
        return (self.member_log_prob(y) + self.weights.log()[:, None]).logsumexp(0)

    @abstractmethod
    def member_log_prob(self, y: Tensor) -> Tensor:
        """(members, rows)."""

    @abstractmethod
    def entropy_split(self) -> Split: ...

    @abstractmethod
    def softened(self, factor: float) -> Self:
        """Less sure by this factor: a temperature for classes, a stretch for real targets."""

    @abstractmethod
    def _split(self) -> Split: ...

    @cached_property
    def _parts(self) -> Split:
        return self._split()
