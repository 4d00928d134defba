"""The fixed sets of rows that every model of a study answers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from statistics import median_low
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Index
from uqstudy.evaluation.probes import curve_inputs, shift
from uqstudy.tasks.metrics import novel_rows
from uqstudy.tasks.statistics import of_rows

CALIBRATION, TRAINING, TEST, CURVE = "calibration", "training", "test", "curve"
TRAINING_ROWS = 2000


@dataclass(frozen=True)
class Queries:
    """A model's answers for all the `sets` are stored end to end, in this order."""

    sets: dict[str, Rows]
    unshifted: Index = field(default_factory=lambda: np.arange(0))  # positions among test rows
    shifts: dict[str, dict[float, str]] = field(default_factory=dict)  # sets, by kind and level
    # The sets of each kind of unfamiliar row. `ood` has the highest level of each shift,
    # `shuffled` has columns that do not go together, and the others are the study's novel rows.
    unfamiliar: dict[str, list[str]] = field(default_factory=dict)
    # The set by which each kind of shift is judged. Of several levels it is the middle one.
    judged: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_calibration(cls, data: Prepared) -> Self:
        """Without calibration rows, no row is new to all the fold models. Training rows then show
        how much the members of their average disagree."""
        if data.calibration:
            return cls({CALIBRATION: data.calibration})
        several = len(data.plan.folds) > 1
        return cls({TRAINING: data.train.sample(TRAINING_ROWS)} if several else {})

    @classmethod
    def of(cls, data: Prepared, seed: int) -> Self:
        shifted = shift(data, seed)
        before = data.scored.take(shifted.positions)
        sets = cls.for_calibration(data).sets | {TEST: data.scored}
        shifts: dict[str, dict[float, str]] = {kind: {} for kind in shifted.series}
        inputs = dict(shifted.single)
        for kind, levels in shifted.series.items():
            for level, x in levels.items():
                shifts[kind][level] = name = f"{kind} {level}"
                inputs[name] = x
        for name, x in inputs.items():
            sets[name] = replace(before, x=x, status=data.schema.status(x), novelty=None)
        judged = {kind: levels[median_low(levels)] for kind, levels in shifts.items()}
        judged |= {kind: kind for kind in shifted.single}
        unfamiliar = {"ood": [levels[max(levels)] for levels in shifts.values()]}
        novel = {novel_rows(name, data.novel): x for name, x in data.novel.items()}
        shuffled = {} if shifted.shuffled is None else {"shuffled": shifted.shuffled}
        for name, x in (shuffled | novel).items():
            # With the same exposures, so that those tell no rows apart.
            exposure = of_rows(before.exposure, np.arange(len(x)) % len(before))
            sets[name] = Rows.of(x, status=data.schema.status(x), exposure=exposure)
            unfamiliar[name] = [name]
        if (along := curve_inputs(data)) is not None:
            x = along.float().numpy()
            sets[CURVE] = Rows.of(x, status=data.schema.status(x))
        return cls(sets, shifted.positions, shifts, unfamiliar, judged)

    @cached_property
    def starts(self) -> dict[str, int]:
        """Where each set's first row is among all."""
        return dict(
            zip(self.sets, accumulate(map(len, self.sets.values()), initial=0), strict=False)
        )


def rows_to_predict(data: Prepared, seed: int, repeat: int) -> NDArray[Any]:
    """All rows that a repeat is ever asked about, for a model that must answer in advance."""
    import pandas as pd

    parts = [data.validation_rows(repeat), *Queries.of(data, seed).sets.values()]
    if not data.schema.encoder:  # the row that is timed
        parts.append(data.schema.read_frame(pd.DataFrame([data.schema.example()])))
    return np.concatenate([np.asarray(rows.x, np.float32) for rows in parts])
