"""The one training loop. It trains a stack's members as if each were trained alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uqstudy.core.networks.layer import Noise
from uqstudy.core.networks.stack import Stack, tensors
from uqstudy.core.training.gradients import quickest_way
from uqstudy.core.training.optimizers import Optimizer, clip_each_member
from uqstudy.core.training.trainer import Trainer


@dataclass(frozen=True)
class Group:
    """Members that train together. The stack is theirs to change."""

    trainer: Trainer
    stack: Stack
    seeds: Sequence[int]
    members: range  # their places in the whole stack


class Course(ABC):
    """Can stop after any step. A new one that restores its `state` goes on exactly as it would."""

    def __init__(self, group: Group, optimizer: Optimizer) -> None:
        self.trainer, self.stack, self.optimizer = group.trainer, group.stack, optimizer
        self.shufflers = [torch.Generator().manual_seed(seed) for seed in group.seeds]
        self.shuffler_states = [g.get_state() for g in self.shufflers]  # as the epoch began
        self.stack.noise = Noise([torch.Generator().manual_seed(~seed) for seed in group.seeds])
        epochs, weights = self.trainer.settings.epochs, optimizer.weights[0]
        self.done, self.total = 0, self.trainer.steps
        self.train_sums = weights.new_zeros(epochs, self.stack.size)
        self.validation = weights.new_full((1 + epochs, self.stack.size), math.nan)

    @property
    @abstractmethod
    def kept(self) -> list[Tensor]:
        """What the course is for. Each tensor leads with the member axis."""

    @abstractmethod
    def end_epoch(self, epoch: int) -> Tensor:
        """Updates what is kept, and returns each member's validation NLL."""

    def steps(self, images: bool = False) -> Iterator[None]:
        """Yields wherever it may stop. It ends early if a loss is not finite."""
        per_epoch = self.trainer.steps_per_epoch
        if not self.done:
            self.validation[0] = self.trainer.score(self.stack)
        for epoch in range(self.done // per_epoch, self.total // per_epoch):
            yield from self._rest_of(epoch, images)
            self.shuffler_states = [g.get_state() for g in self.shufflers]
            self.validation[1 + epoch] = self.end_epoch(epoch)
            if not all_finite(self.train_sums[epoch] + self.validation[1 + epoch]):
                return
            yield

    def outcome(self) -> list[Tensor]:
        """Training and validation losses (members, epochs), then what is kept.

        The validation losses begin with one more, from before training.
        """
        return [self.train_sums.T / self.trainer.steps_per_epoch, self.validation.T, *self.kept]

    def state(self) -> list[Tensor]:
        noise = [generator.get_state() for generator in self.stack.noise.generators]
        return [torch.tensor(self.done), *noise, *self.changing()]

    def restore(self, state: Sequence[Tensor]) -> None:
        done, *rest = state
        self.done = int(done)
        for generator, saved in zip(self.stack.noise.generators, rest, strict=False):
            generator.set_state(saved)
        for own, saved in zip(self.changing(), rest[self.stack.size :], strict=True):
            own.copy_(saved)

    def changing(self) -> list[Tensor]:
        """Every tensor that training changes."""
        own = [*self.shuffler_states, self.train_sums, self.validation]
        return [*own, *tensors(self.stack), *self.optimizer.state]

    def _rest_of(self, epoch: int, images: bool) -> Iterator[None]:
        trainer, stack, optimizer = self.trainer, self.stack.train(), self.optimizer
        per_epoch, clip = trainer.steps_per_epoch, trainer.settings.clip
        orders = [
            trainer.train.order(generator.set_state(state), epoch)
            for generator, state in zip(self.shufflers, self.shuffler_states, strict=True)
        ]
        losses_and_gradients, sums = quickest_way(trainer, stack, images), self.train_sums[epoch]
        batches = trainer.train.batches(orders, trainer.settings.batch_size, self.done % per_epoch)
        for x, y in batches:
            loss, gradients = losses_and_gradients(x, y)
            if clip:
                gradients = clip_each_member(gradients, clip)
            optimizer.step(gradients, (self.done + 0.5) / self.total)
            sums.add_(loss)
            self.done += 1
            if self.done % per_epoch:
                yield


def all_finite(losses: Tensor) -> bool:
    """The only place where the loop waits for its device."""
    return bool(losses.isfinite().all())
