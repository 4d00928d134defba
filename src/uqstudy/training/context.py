"""What a method's `fit` receives: the means to build and train networks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from zlib import crc32

import torch
from numpy.random import SeedSequence
from torch import Tensor, nn

from uqstudy.networks.copying import tensors
from uqstudy.networks.inputs import network_input
from uqstudy.networks.stack import Stack
from uqstudy.training.executor import Executor, LocalExecutor
from uqstudy.training.history import History
from uqstudy.training.loop import StandardLoop
from uqstudy.training.objective import Objective
from uqstudy.training.task import TaskResult, TrainingTask

NetworkBuilder = Callable[[], nn.Sequential]


@dataclass(frozen=True)
class FitContext:
    """Stacks and lists of seeds hold the first repeat's members, then the second's, and so on."""

    new_network: NetworkBuilder  # returns a freshly initialised base network
    objective: Objective
    seed: int
    repeats: int
    base: tuple[Stack, History] | None = None  # as trained with these very settings
    executor: Executor = field(default_factory=LocalExecutor)
    pretrained: NetworkBuilder | None = None  # returns the user's trained network, if any
    history: History = field(default_factory=History)
    first_repeat: int = 0  # the earlier ones are trained apart, in tuning

    @property
    def row(self) -> Tensor:
        """A blank input (1, features...) on the CPU, to try a network on."""
        return torch.zeros_like(network_input(self.objective.validation.x[0, :1]), device="cpu")

    def train_networks(self, build: NetworkBuilder, members: int = 1) -> list[list[nn.Module]]:
        """Builds and trains `members` networks for each repeat. Public, for the user's methods."""
        phase = f"network {len(self.history.curves) + 1}" if self.history.curves else "network"
        stacks = self.train(build, members, phase).split(members)
        return [[stack.member(index).cpu() for index in range(members)] for stack in stacks]

    def base_networks(self) -> list[nn.Module]:
        """Returns each repeat's trained base network. Public, for the user's methods."""
        stack = self.trained_base()
        return [stack.member(repeat).cpu() for repeat in range(self.repeats)]

    def seeds(self, purpose: str, members: int = 1) -> list[int]:
        """Returns an independent seed for each member of each repeat.

        A member's seed does not depend on how many members or repeats there are. It does depend
        on the text of `purpose`, so changing that text changes every study's results.
        """
        keys = (
            (repeat, member, crc32(purpose.encode()))
            for repeat in range(self.first_repeat, self.first_repeat + self.repeats)
            for member in range(members)
        )
        return [int(SeedSequence(self.seed, spawn_key=key).generate_state(1)[0]) for key in keys]

    def train(
        self, build: Callable[[], nn.Module], members: int = 1, phase: str = "network"
    ) -> Stack:
        """Builds `members` networks for each repeat, trains them and returns them as one stack."""
        networks, seeds = self.built(build, members, phase), self.seeds(f"train {phase}", members)
        return self._trained(networks, seeds, phase)

    def train_like_base(self, members: int) -> Stack:
        """Returns `members` trained base networks for each repeat, of which the base is the first.

        A base that is trained already is not trained again, and its cost counts.
        """
        if self.base is None or self.pretrained or members == 1:
            return self.train(self.new_network, members)
        base, history = self.base
        networks = self.built(self.new_network, members, "network")
        seeds = self.seeds("train network", members)
        del networks[::members], seeds[::members]
        others = self._trained(networks, seeds, "network").cpu()
        self.history.seconds += history.seconds
        self.history.flops += history.flops
        networks = list(map(others.member, range(others.size)))
        for repeat in range(self.repeats):
            networks.insert(repeat * members, base.member(repeat))
        return Stack.of(networks).to(self.executor.device).eval()

    def built(self, build: Callable[[], nn.Module], members: int, phase: str) -> list[nn.Module]:
        """Builds `members` networks for each repeat, each under its own seed."""
        networks = []
        for seed in self.seeds(f"start {phase}", members):
            with seeded(seed):
                networks.append(build())
        return networks

    def _trained(self, networks: list[nn.Module], seeds: list[int], phase: str) -> Stack:
        stack = Stack.of(networks).to(self.executor.device)
        task = TrainingTask(phase, StandardLoop, self.objective, stack, seeds)
        result = self.executor.run(task)
        settings, best = self.objective.settings, result.validation_loss[:, 1:].argmin(1)
        kept_epoch = 1 + int(best.median()) if settings.keep != "last" else settings.epochs
        self.log(task, result, kept_epoch)
        return with_kept(stack, result)

    def log(self, task: TrainingTask, result: TaskResult, kept_epoch: int | None = None) -> None:
        """Adds a task's FLOPs and learning curve to the history. Raises if it diverged."""
        curve = result.curve(task.phase)
        self.history.flops += task.flops
        self.history.curves.append(curve.model_copy(update={"kept_epoch": kept_epoch}))

    def trained_base(self) -> Stack:
        """Returns each repeat's base network. Its cost counts even if it was trained earlier."""
        if self.pretrained:
            self.history.pretrained = True
            return Stack.of([self.pretrained()] * self.repeats).to(self.executor.device).eval()
        if self.base is None:
            return self.train(self.new_network)
        stack, history = self.base
        self.history.include_base(history)
        return stack.select(range(stack.size)).to(self.executor.device).eval()


def with_kept(stack: Stack, result: TaskResult) -> Stack:
    """Gives a task's stack the weights that its training kept."""
    for weights, trained in zip(tensors(stack), result.kept, strict=True):
        weights.copy_(trained)
    return stack.eval()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's global generator, and restores the caller's state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
