"""The training loop. It trains a stack's members as if each were trained alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uqstudy.networks.stack import Stack, tensors
from uqstudy.networks.stackable import MemberRng
from uqstudy.training.batches import Batch
from uqstudy.training.gradients import gradient_function
from uqstudy.training.objective import Objective
from uqstudy.training.optimizers import Optimizer, clip_each_member


@dataclass(frozen=True)
class MemberGroup:
    """Members that train together. The loop changes the weights of `stack` in place."""

    objective: Objective
    stack: Stack
    seeds: Sequence[int]
    members: range  # their positions in the task's whole stack
    images: bool  # members take turns on images, and are batched on any other input


class TrainingLoop(ABC):
    """Steps an optimizer through the epochs. Subclasses say what to keep of each epoch.

    It can stop after any step. A new loop that restores its `state` continues bit for bit.
    """

    def __init__(self, group: MemberGroup, optimizer: Optimizer) -> None:
        self.objective, self.stack, self.optimizer = group.objective, group.stack, optimizer
        self.images = group.images
        self.shufflers = [torch.Generator().manual_seed(seed) for seed in group.seeds]
        self.shuffler_states = [g.get_state() for g in self.shufflers]  # as the epoch began
        self.stack.rng = MemberRng([torch.Generator().manual_seed(~seed) for seed in group.seeds])
        epochs, weights = self.objective.settings.epochs, optimizer.weights[0]
        self.done, self.total = 0, self.objective.steps
        self.train_sums = weights.new_zeros(epochs, self.stack.size)
        self.validation = weights.new_full((1 + epochs, self.stack.size), math.nan)

    @property
    @abstractmethod
    def kept(self) -> list[Tensor]:
        """The result: the chosen weights, or SWAG's statistics, each (members, ...)."""

    @abstractmethod
    def end_epoch(self, epoch: int) -> Tensor:
        """Updates what is kept, and returns each member's validation NLL."""

    def steps(self) -> Iterator[None]:
        """Trains, and yields after each step. It ends early if a loss is not finite."""
        objective, per_epoch = self.objective, self.objective.steps_per_epoch
        if not self.done:
            self.validation[0] = objective.validation_loss(self.stack)
        for epoch in range(self.done // per_epoch, self.total // per_epoch):
            loss_and_gradients = gradient_function(objective, self.stack.train(), self.images)
            loss_sums = self.train_sums[epoch]
            for x, y in self._remaining_batches(epoch):
                loss, gradients = loss_and_gradients(x, y)
                if objective.settings.clip:
                    gradients = clip_each_member(gradients, objective.settings.clip)
                self.optimizer.step(gradients, (self.done + 0.5) / self.total)
                loss_sums.add_(loss)
                self.done += 1
                if self.done % per_epoch:  # an epoch's last step yields after its validation
                    yield
            self.shuffler_states = [g.get_state() for g in self.shufflers]
            self.validation[1 + epoch] = self.end_epoch(epoch)
            if not all_finite(loss_sums + self.validation[1 + epoch]):
                return
            yield

    def _remaining_batches(self, epoch: int) -> Iterator[Batch]:
        """Shuffles as the epoch began, and skips the batches done before an interruption."""
        train, done = self.objective.train, self.done % self.objective.steps_per_epoch
        orders = [
            train.order(generator.set_state(state), epoch)
            for generator, state in zip(self.shufflers, self.shuffler_states, strict=True)
        ]
        return train.batches(orders, self.objective.settings.batch_size, done)

    def outcome(self) -> list[Tensor]:
        """Returns the fields of a `TaskResult` as one flat list of tensors."""
        return [self.train_sums.T / self.objective.steps_per_epoch, self.validation.T, *self.kept]

    def state(self) -> list[Tensor]:
        """Returns all that `restore` needs to continue from this step."""
        rng = [generator.get_state() for generator in self.stack.rng.generators]
        return [torch.tensor(self.done), *rng, *self.mutable_tensors()]

    def restore(self, state: Sequence[Tensor]) -> None:
        done, *rest = state
        self.done = int(done)
        for generator, saved in zip(self.stack.rng.generators, rest, strict=False):
            generator.set_state(saved)
        for own, saved in zip(self.mutable_tensors(), rest[self.stack.size :], strict=True):
            own.copy_(saved)

    def mutable_tensors(self) -> list[Tensor]:
        """Every tensor that training changes."""
        own = [*self.shuffler_states, self.train_sums, self.validation]
        return [*own, *tensors(self.stack), *self.optimizer.state]


def all_finite(losses: Tensor) -> bool:
    """Reads the losses, which is the only place where the loop waits for a GPU."""
    return bool(losses.isfinite().all())
