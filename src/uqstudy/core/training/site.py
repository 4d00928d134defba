"""Where lessons run: in this process, in groups that fit its memory, with checkpoints."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from uqstudy.checkpoints import Checkpoints
from uqstudy.core.training.lesson import Lesson, Snapshot
from uqstudy.errors import SettingError
from uqstudy.progress import Progress

Starts = dict[range, Snapshot | None]  # where each group of members goes on from


@dataclass
class Site:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    memory: float = math.inf  # bytes, for the members in training
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    lessons: int = 0  # so far. A method asks for the same ones, in order, whenever it is run

    def teach(self, lesson: Lesson) -> list[Tensor]:
        """The outcome of the course, for all members."""
        self.lessons += 1
        groups = lesson.groups(self.group_size(lesson))
        latest = {group: self._recall(self._name(lesson, group)) for group in groups}
        starts = {group: s for group, s in latest.items() if not (s and s.finished)}
        done = {group: snapshot.done if snapshot else 0 for group, snapshot in latest.items()}
        with Progress(lesson.phase, "step", lesson.trainer.steps, done) as progress:
            for group, snapshot in self.work(lesson, starts, progress) if starts else ():
                self.checkpoints.save(self._name(lesson, group), snapshot)
                latest[group] = snapshot if snapshot.finished else None
        outcomes = (snapshot.arrays for snapshot in latest.values() if snapshot)
        return [torch.cat([torch.tensor(a) for a in same]) for same in zip(*outcomes, strict=True)]

    def group_size(self, lesson: Lesson) -> int:
        return int(min(lesson.stack.size, max(1, self.memory / lesson.member_bytes)))

    def work(
        self, lesson: Lesson, starts: Starts, progress: Progress
    ) -> Iterator[tuple[range, Snapshot]]:
        seconds = self.checkpoints.seconds
        for group, start in starts.items():
            for snapshot in lesson.work(group, start, self.device, seconds, progress.of(group)):
                yield group, snapshot

    def _name(self, lesson: Lesson, group: range) -> str:
        return f"{self.lessons}-{lesson.phase}-{group.start + 1}-{group.stop}"

    def _recall(self, name: str) -> Snapshot | None:
        saved = self.checkpoints.load(name)
        if saved is None:
            return None
        snapshot = Snapshot(*saved)
        print(f"Resuming {name} after step {snapshot.done:,} of {snapshot.total:,}.")
        return snapshot


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingError("device", "torch finds no CUDA device here. Use cpu or auto.")
    return torch.device(name)
