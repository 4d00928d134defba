"""Shows progress as a bar on a terminal, and as an occasional plain line in a log."""

import sys
from collections.abc import Callable, Hashable, Mapping
from time import monotonic
from typing import Any, Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 15


class Progress:
    """The progress of work in several parts, each of `steps` steps.

    `done` maps each part to the steps that it has done already.
    """

    def __init__(self, label: str, unit: str, steps: int, done: Mapping[Any, int]) -> None:
        self.label, self.done, self.total = label, dict(done), steps * len(done)
        self.sum, self.start = sum(done.values()), monotonic()
        self.last_line, self.tenths = 0.0, 0  # when the last line came, and how far the work was
        self.bar = None
        if sys.stderr.isatty():
            self.bar = tqdm(None, label, self.total, False, unit=unit, initial=self.sum, delay=0.5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def of(self, part: Hashable) -> Callable[[int], None]:
        """Returns a callback to be called with the number of steps that this part has done."""
        return lambda done: self._advance(part, done)

    def _advance(self, part: Hashable, done: int) -> None:
        gain, self.done[part] = done - self.done[part], done
        self.sum += gain
        if self.bar is not None:
            self.bar.update(gain)
        elif 10 * self.sum >= (self.tenths + 1) * self.total:
            seconds = monotonic() - self.start
            if seconds > self.last_line + SECONDS_BETWEEN_LINES:
                print(
                    f"{self.label}: {self.sum / self.total:.0%}, {seconds:.0f} s", file=sys.stderr
                )
                self.last_line, self.tenths = seconds, 10 * self.sum // self.total
