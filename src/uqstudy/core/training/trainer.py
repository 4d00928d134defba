"""Trains a stack of independent networks as if each were trained alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from uqstudy.core.networks.flops import count_flops
from uqstudy.core.networks.layer import Noise
from uqstudy.core.networks.stack import Stack, tensors
from uqstudy.core.outputs.output import Output
from uqstudy.core.training.optimizers import AdamW, Optimizer, clip_each_member
from uqstudy.core.training.progress import with_progress
from uqstudy.core.training.record import Curve, Record
from uqstudy.core.training.rows import Rows, batch_count
from uqstudy.core.training.settings import Training
from uqstudy.errors import SettingError

FLOPS_FOR_THREADS = 1e7  # a smaller step loses more in waking threads than it gains
Step = tuple[Tensor, Sequence[Tensor]]  # each member's loss, and the gradients


@dataclass(frozen=True)
class Trainer:
    output: Output
    train: Rows
    validation: Rows
    settings: Training
    record: Record = field(default_factory=Record)
    penalty: Callable[[Stack], Tensor] | None = None  # (members,), added to the mean NLL

    def fit(self, stack: Stack, seeds: Sequence[int], phase: str) -> Stack:
        """Trains with AdamW, in place, and leaves each member at the epoch it keeps."""
        state = tensors(stack)
        best = [t.clone() for t in state]
        lowest = state[0].new_full((stack.size,), math.inf)
        for loss in self.epochs(stack, seeds, AdamW(stack, self.settings), phase):
            better = (loss < lowest).nonzero().flatten()
            if self.settings.keep == "best" and len(better):
                lowest[better] = loss[better]
                for kept, now in zip(best, state, strict=True):
                    kept.index_copy_(0, better, now.index_select(0, better))
        if self.settings.keep == "best":
            for kept, now in zip(best, state, strict=True):
                now.copy_(kept)
        return stack

    def epochs(
        self, stack: Stack, seeds: Sequence[int], optimizer: Optimizer, phase: str
    ) -> Iterator[Tensor]:
        """Trains, and yields each member's validation NLL after every epoch."""
        curve = Curve(phase=phase)
        self.record.curves.append(curve)
        untrained = float(self.score(stack).mean())
        for train_loss in self.passes(stack, seeds, optimizer, phase):
            loss = self.score(stack)
            curve.train.append(float(train_loss.mean()))
            curve.validation.append(float(loss.mean()))
            if not math.isfinite(curve.train[-1] + curve.validation[-1]):
                raise _diverged(curve)
            yield loss
        exploded = max(curve.train) > 50 * max(1, abs(untrained))
        if exploded and curve.train[-1] > untrained - 0.1 * abs(untrained):
            raise _diverged(curve)

    def passes(
        self, stack: Stack, seeds: Sequence[int], optimizer: Optimizer, phase: str
    ) -> Iterator[Tensor]:
        """The bare loop: yields each member's mean training loss after every epoch."""
        shuffles = [self.train.orders(torch.Generator().manual_seed(seed)) for seed in seeds]
        generators = [torch.Generator().manual_seed(~seed) for seed in seeds]  # for layers' noise
        rows, epochs = len(self.train.y), self.settings.epochs
        batches = batch_count(rows, self.settings.batch_size)
        images = next(self.train.in_order(stack.size, 2))[0].ndim > 3
        flops = 3 * rows * self._flops_per_row(stack)  # a backward pass costs two forward ones
        for epoch in with_progress(range(epochs), phase):
            shuffled = self.train.batches(list(map(next, shuffles)), self.settings.batch_size)
            losses = []
            with _training(stack, generators, threaded=flops / batches > FLOPS_FOR_THREADS):
                # One member's activations at a time stay in the cache, and bound the memory.
                views = stack.views() if images and stack.size > 1 else None
                for step, (x, y) in enumerate(shuffled):
                    if views:
                        loss, gradients = self._gradients_in_turn(views, x, y)
                    else:
                        loss, gradients = self._gradients(stack, optimizer.parameters, x, y)
                    if self.settings.clip:
                        gradients = clip_each_member(gradients, self.settings.clip)
                    optimizer.step(gradients, (epoch * batches + step + 0.5) / (epochs * batches))
                    losses.append(loss)
            self.record.flops += flops
            yield torch.stack(losses).mean(0)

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
        nll = self.nll(stack, x, y)
        return nll + self.penalty(stack) if self.penalty else nll

    def _gradients(self, stack: Stack, weights: Sequence[Tensor], x: Tensor, y: Tensor) -> Step:
        loss = self.loss(stack, x, y)
        # Summed, not averaged: each member gets the gradient that it would get alone.
        ones = torch.ones_like(loss)
        return loss.detach(), torch.autograd.grad(loss, weights, ones, materialize_grads=True)

    def _gradients_in_turn(self, views: list[Stack], x: Tensor, y: Tensor) -> Step:
        steps = (
            self._gradients(view, [p for p in view.parameters() if p.requires_grad], *batch)
            for view, *batch in zip(views, x.split(1), y.split(1), strict=True)
        )
        losses, gradients = zip(*steps, strict=True)
        return torch.cat(losses), [torch.cat(same) for same in zip(*gradients, strict=True)]

    def _flops_per_row(self, stack: Stack) -> float:
        x, _ = next(self.train.in_order(stack.size, 2))
        twin = stack.select([0]).train()  # a training pass would move the stack's statistics
        return stack.size * count_flops(twin.each, x[:1].clone()) / x.shape[1]


@contextmanager
def _training(stack: Stack, generators: list[torch.Generator], threaded: bool) -> Iterator[None]:
    # Freeing one large block teaches glibc to keep memory, not fetch it anew in every step.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if threaded else 1)
    stack.train().noise = Noise(generators)
    try:
        with torch.enable_grad():
            yield
    finally:
        stack.eval().noise = Noise()
        torch.set_num_threads(threads)


def _diverged(curve: Curve) -> SettingError:
    return SettingError(
        "training.lr",
        f"training diverged ({curve.phase}, epoch {len(curve.train)}, loss {curve.train[-1]:.3g}). "
        "Lower this rate, for example tenfold.",
    )
