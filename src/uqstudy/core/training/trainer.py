"""What a stack learns from: rows and a loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from uqstudy.core.networks.layer import Noise
from uqstudy.core.networks.stack import Stack
from uqstudy.core.outputs.output import Output
from uqstudy.core.training.rows import Rows, batch_count
from uqstudy.core.training.settings import Training


@dataclass(frozen=True)
class Trainer:
    output: Output
    train: Rows
    validation: Rows
    settings: Training
    penalty: Callable[[Stack], Tensor] | None = None  # (members,), added to the mean NLL
    jitter: float = 0.0  # tied targets are spread over this width, so that no spike pays

    @property
    def steps_per_epoch(self) -> int:
        return batch_count(len(self.train.y), self.settings.batch_size)

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

    def changed(self, **settings: float) -> "Trainer":
        return replace(self, settings=self.settings.model_copy(update=settings))

    def of_sources(self, sources: range, device: torch.device) -> "Trainer":
        train, validation = (r.of_sources(sources, device) for r in (self.train, self.validation))
        return replace(self, train=train, validation=validation)

    @torch.no_grad()
    def score(self, stack: Stack) -> Tensor:
        """Each member's NLL on the validation rows."""
        stack.eval()
        passes = self.validation.in_order(stack.size)
        total = torch.stack([self.nll(stack, x, y) * y.shape[1] for x, y in passes]).sum(0)
        return total / len(self.validation.y)

    def nll(self, stack: Stack, x: Tensor, y: Tensor) -> Tensor:
        """(members,)."""
        numbers = stack.each(x)
        y = repeated_for(numbers.shape[1], y)
        return -self.output.distribution(numbers).log_prob(y).mean((1, 2))

    def loss(self, stack: Stack, x: Tensor, y: Tensor) -> Tensor:
        nll = self.nll(stack, x, self.jittered(y, stack.noise))
        return nll + self.penalty(stack) if self.penalty else nll

    def jittered(self, y: Tensor, noise: Noise) -> Tensor:
        return y + self.jitter * (noise.like(y, torch.rand) - 0.5) if self.jitter else y


def repeated_for(rows: int, y: Tensor) -> Tensor:
    """A network that repeats its rows for members of its own needs the targets as often."""
    return y if rows == y.shape[1] else y.repeat(1, rows // y.shape[1], 1)
