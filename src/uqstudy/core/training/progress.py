"""A bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 15
MAX_LINES = 10


def with_progress(steps: Collection[T], label: str, unit: str = "epoch") -> Iterator[T]:
    if sys.stderr.isatty():
        yield from tqdm(steps, label, unit=unit, leave=False, delay=0.5)
        return
    start, line = time.monotonic(), 1
    for done, step in enumerate(steps, 1):
        yield step
        seconds = time.monotonic() - start
        if seconds > line * SECONDS_BETWEEN_LINES and done / len(steps) > line / MAX_LINES:
            print(f"{label}: {unit} {done} of {len(steps)}, {seconds:.0f} s", file=sys.stderr)
            line += 1
