"""What every output provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from uqstudy.core.networks.layer import Pullback, TracedLayer
from uqstudy.core.target import Target, Task
from uqstudy.options import Options

MIN_SCALE = 1e-3  # in the target's standard deviations; keeps tied targets' likelihood finite


class Distribution(ABC):
    """One distribution per row of `numbers` (..., rows, width).

    Values come as (..., rows, points), so a row can be asked about many at once.
    """

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...


class RealDistribution(Distribution):
    """A distribution of the standardised target."""

    @abstractmethod
    def cdf(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def moments(self) -> tuple[Tensor, Tensor]:
        """Mean and variance, each (..., rows)."""

    @abstractmethod
    def sample(self, points: int, generator: torch.Generator | None) -> Tensor: ...


class Output(Options, ABC):
    """Says what one member's numbers mean."""

    kind: str
    task: ClassVar[Task]

    @abstractmethod
    def width(self, target: Target) -> int:
        """How many numbers the network must produce."""

    def last_layer(self, target: Target) -> nn.Module:
        return nn.Identity()

    @abstractmethod
    def distribution(self, numbers: Tensor) -> Distribution: ...

    def nll_and_slopes(self, numbers: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's NLL and its gradient, with the rows last. An output may know a quicker way.

        (members, width, rows) and (members, 1, rows) -> (members, 1, rows) and the first shape.
        """
        with torch.enable_grad():
            numbers = numbers.detach().requires_grad_()
            nll = -self.distribution(numbers.mT).log_prob(y.mT).mT
        return nll.detach(), torch.autograd.grad(nll, numbers, torch.ones_like(nll))[0]

    def finish(self, members: nn.Module, numbers: Callable[[], Tensor], y: Tensor) -> None:
        """Fits what training left open, given the trained members' numbers on validation rows."""


class RealOutput(Output):
    task = "regression"

    @abstractmethod
    def distribution(self, numbers: Tensor) -> RealDistribution: ...


class AppendConstants(TracedLayer):
    """Adds fixed numbers to every row's, so that they follow their member wherever it goes."""

    constants: Tensor

    def __init__(self, constants: Tensor) -> None:
        super().__init__()
        self.register_buffer("constants", constants)

    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        constants = self.constants.unsqueeze(-1).expand(*x.shape[:-2], -1, x.shape[-1])
        return torch.cat([x, constants], -2), lambda g, _: [g[..., : x.shape[-2], :]]


def positive(raw: Tensor) -> Tensor:
    return nn.functional.softplus(raw) + MIN_SCALE
