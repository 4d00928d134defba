"""A bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 15


def epochs_with_progress(epochs: int, label: str) -> Iterator[int]:
    if sys.stderr.isatty():
        yield from tqdm(range(epochs), label, unit="epoch", leave=False, delay=0.5)
        return
    start, lines = time.monotonic(), 0
    for epoch in range(epochs):
        yield epoch
        seconds = time.monotonic() - start
        # At most ten lines, however long the work.
        if seconds > SECONDS_BETWEEN_LINES * (lines + 1) and 10 * (epoch + 1) > epochs * (
            lines + 1
        ):
            print(f"{label}: epoch {epoch + 1} of {epochs}, {seconds:.0f} s", file=sys.stderr)
            lines += 1
