"""All that a method is given to make its members from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from zlib import crc32

import torch
from numpy.random import SeedSequence
from torch import Tensor, nn

from uqstudy.core.networks.stack import Stack, tensors
from uqstudy.core.training.descent import Descent
from uqstudy.core.training.lesson import Lesson
from uqstudy.core.training.record import Curve, Record
from uqstudy.core.training.site import Site
from uqstudy.core.training.trainer import Trainer

NewNetwork = Callable[[], nn.Sequential]


@dataclass(frozen=True)
class Job:
    """Stacks and seeds hold the first repeat's members, then the second's, and so on."""

    new_network: NewNetwork
    trainer: Trainer
    seed: int
    repeats: int
    base: tuple[Stack, Record] | None = None  # trained already, with these very settings
    site: Site = field(default_factory=Site)
    record: Record = field(default_factory=Record)

    def seeds(self, purpose: str, members: int = 1) -> list[int]:
        """Unrelated seeds, each the same however many members and repeats there are."""
        keys = (
            (repeat, member, crc32(purpose.encode()))
            for repeat in range(self.repeats)
            for member in range(members)
        )
        return [int(SeedSequence(self.seed, spawn_key=key).generate_state(1)[0]) for key in keys]

    def fresh(
        self, make: Callable[[], nn.Module], members: int = 1, name: str = "network"
    ) -> Stack:
        networks = []
        for seed in self.seeds(f"start {name}", members):
            with seeded(seed):
                networks.append(make())
        return Stack.of(networks).to(self.site.device)

    def train(
        self, make: Callable[[], nn.Module], members: int = 1, name: str = "network"
    ) -> Stack:
        stack = self.fresh(make, members, name)
        lesson = Lesson(name, Descent, self.trainer, stack, self.seeds(f"train {name}", members))
        for weights, trained in zip(tensors(stack), self.teach(lesson), strict=True):
            weights.copy_(trained)
        return stack.eval()

    def teach(self, lesson: Lesson) -> list[Tensor]:
        """Returns what the course keeps, and records its curve."""
        train, validation, *kept = self.try_out(lesson)
        untrained, *later = validation.mean(0).tolist()
        curve = Curve(phase=lesson.phase, train=train.mean(0).tolist(), validation=later)
        curve.refuse_divergence(untrained)
        self.record.curves.append(curve)
        return kept

    def try_out(self, lesson: Lesson) -> list[Tensor]:
        """Returns the course's whole outcome, in which members may have diverged."""
        self.record.flops += lesson.flops
        return self.site.teach(lesson)

    def trained_base(self) -> Stack:
        """The base network of each repeat. Its cost counts even if it was trained earlier."""
        if self.base is None:
            return self.train(self.new_network)
        stack, record = self.base
        self.record.include(record)
        return stack.select(range(stack.size)).to(self.site.device).eval()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's own generator, and gives the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
