"""A phase of training, as work that can be split by members, paused and sent elsewhere."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from uqstudy.core.networks.stack import Stack, weight_bytes
from uqstudy.core.networks.tally import Tally, tally
from uqstudy.core.threads import threads_if
from uqstudy.core.training.course import Course, Group
from uqstudy.core.training.products import onednn_if
from uqstudy.core.training.rows import even_runs
from uqstudy.core.training.trainer import Trainer

LARGE_STEP_FLOPS = 5e7


class Snapshot(NamedTuple):
    """A course's state after `done` of `total` steps or, once it has finished, its outcome."""

    arrays: list[NDArray[Any]]
    done: int
    total: int
    finished: bool


@dataclass(frozen=True)
class Lesson:
    phase: str
    course: Callable[[Group], Course]
    trainer: Trainer
    stack: Stack  # which stays as it is
    seeds: Sequence[int]
    extra_copies: int = 0  # of its weights, that the course holds beyond an optimizer's

    @property
    def flops(self) -> float:
        """A backward pass costs two forward ones."""
        rows_seen = self.trainer.settings.epochs * len(self.trainer.train.y)
        return 3 * self.stack.size * rows_seen * self._row.flops

    @property
    def member_bytes(self) -> int:
        weights = weight_bytes(self.stack) // self.stack.size
        activations = 0 if self._in_turn else self._row.bytes
        settings, rows = self.trainer.settings, len(self.trainer.train.y)
        return training_bytes(weights, activations, rows, settings.batch_size, self.extra_copies)

    def groups(self, most: int) -> list[range]:
        """Nearly equal runs of members. Each has whole sources of rows, or lies within one."""
        size, train = self.stack.size, self.trainer.train
        per_source = size // train.sources
        if most >= per_source or train.inseparable:
            runs = _runs(0, train.sources, most // per_source)
            return [range(run.start * per_source, run.stop * per_source) for run in runs]
        return [run for s in range(0, size, per_source) for run in _runs(s, per_source, most)]

    def work(
        self,
        members: range,
        start: Snapshot | None,
        device: torch.device,
        seconds: float,
        on_step: Callable[[int], None] = lambda done: None,
    ) -> Iterator[Snapshot]:
        """Trains these members. Yields a snapshot every so many seconds, and at the end."""
        course = self.course(self._group(members, device))
        if start:
            course.restore([torch.tensor(array) for array in start.arrays])

        def snapshot(finished: bool) -> Snapshot:
            content = course.outcome() if finished else course.state()
            arrays = [tensor.numpy(force=True) for tensor in content]
            return Snapshot(arrays, course.done, course.total, finished)

        due = monotonic() + seconds
        large = self.flops / course.total * len(members) / self.stack.size > LARGE_STEP_FLOPS
        # Freeing one large block teaches glibc to keep memory, not fetch it anew in every step.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        with threads_if(large), onednn_if(large):
            for _ in course.steps(self._in_turn):
                on_step(course.done)
                if monotonic() >= due:
                    yield snapshot(finished=False)
                    due = monotonic() + seconds
        yield snapshot(finished=True)

    def _group(self, members: range, device: torch.device) -> Group:
        per_source = self.stack.size // self.trainer.train.sources
        sources = range(members.start // per_source, math.ceil(members.stop / per_source))
        return Group(
            self.trainer.of_sources(sources, device),
            self.stack.select(members).to(device),
            [self.seeds[member] for member in members],
            members,
        )

    @cached_property
    def _sample(self) -> torch.Tensor:
        return next(self.trainer.train.in_order(self.stack.size, 2))[0][:1].clone()

    @property
    def _in_turn(self) -> bool:
        return self._sample.ndim > 3

    @cached_property
    def _row(self) -> Tally:
        twin = self.stack.select([0]).train()  # a training pass would move the stack's statistics
        return tally(twin.each, self._sample.clone()).shared_by(self._sample.shape[1])


def training_bytes(weights: int, row: int, rows: int, batch_size: int, copies: int = 0) -> int:
    """An estimate for one member, from the bytes of its weights and of one row's activations."""
    with_optimizer = (10 + copies) * weights  # gradients, moments, the best epoch, a snapshot
    shuffles = 24 * rows
    return with_optimizer + shuffles + row * max(2 * min(batch_size, rows), 512)


def _runs(start: int, count: int, most: int) -> list[range]:
    return even_runs(start, count, math.ceil(count / max(1, most)))
