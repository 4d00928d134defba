"""The standard splits of Hernández-Lobato and Adams (2015), as files that a user could have."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SPLITS = {"concrete": 20, "energy": 20, "yacht": 20, "power": 20, "protein": 5, "wine": 20}
Scores = dict[str, float]  # by metric


@dataclass(frozen=True)
class Split:
    train: Path
    test: Path


def splits(table: Path, count: int, folder: Path) -> Iterator[Split]:
    header, *lines = table.read_text().splitlines()
    random = np.random.RandomState(1)
    for number in range(count):
        order = random.choice(len(lines), len(lines), replace=False)
        split = Split(*(folder / f"{table.stem}_{number}_{part}.csv" for part in ("train", "test")))
        parts = np.split(order, [round(0.9 * len(lines))])
        for file, rows in zip((split.train, split.test), parts, strict=True):
            file.write_text("\n".join([header, *(lines[row] for row in rows), ""]))
        yield split
