"""What a stack learns from: rows, a loss, and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from uqstudy.core.networks.stack import Stack
from uqstudy.core.outputs.output import Output
from uqstudy.core.training.rows import Rows, batch_count
from uqstudy.core.training.settings import Training

Step = tuple[Tensor, Sequence[Tensor]]  # each member's loss, and the gradients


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
        """(members,). A network that repeats its rows for members of its own gets their mean."""
        numbers = stack.each(x)
        if numbers.shape[1] > y.shape[1]:
            y = y.repeat(1, numbers.shape[1] // y.shape[1], 1)
        return -self.output.distribution(numbers).log_prob(y).mean((1, 2))

    def loss(self, stack: Stack, x: Tensor, y: Tensor) -> Tensor:
        if self.jitter:
            y = y + self.jitter * (stack.noise.like(y, torch.rand) - 0.5)
        nll = self.nll(stack, x, y)
        return nll + self.penalty(stack) if self.penalty else nll

    def gradients(self, stack: Stack, weights: Sequence[Tensor], x: Tensor, y: Tensor) -> Step:
        loss = self.loss(stack, x, y)
        # Summed, not averaged: each member gets the gradient that it would get alone.
        ones = torch.ones_like(loss)
        return loss.detach(), torch.autograd.grad(loss, weights, ones, materialize_grads=True)

    def gradients_in_turn(self, views: list[Stack], x: Tensor, y: Tensor) -> Step:
        """One member's activations at a time stay in the cache, and bound the memory."""
        steps = (
            self.gradients(view, [p for p in view.parameters() if p.requires_grad], *batch)
            for view, *batch in zip(views, x.split(1), y.split(1), strict=True)
        )
        losses, gradients = zip(*steps, strict=True)
        return torch.cat(losses), [torch.cat(same) for same in zip(*gradients, strict=True)]
