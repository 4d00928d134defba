"""The four verdicts on a difference between two methods, and what would settle an open one."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from uqstudy.data.rows import Rows
from uqstudy.options import Options
from uqstudy.tasks.intervals import Verdict
from uqstudy.tasks.metrics import Metric


@dataclass(frozen=True)
class Purpose:
    """How the values that are compared give a metric."""

    metric: Metric
    rows: Rows | None = None  # that they are of. Otherwise they are independent, and weigh alike


class Needed(Options):
    """How many times the rows, and how many repeats, would settle a difference of this size."""

    rows: float
    repeats: int


class Difference(Options):
    """A method's metric minus another's, on the same rows and repeats."""

    mean: float
    margin: float | None  # half of the interval that decides. None: the rows are too few for one
    reference: float  # the other method's value
    verdict: Verdict
    needed: Needed | None = None  # if it is unresolved

    @property
    def ends(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def _as_metric(stored: object) -> object:
    return Metric(**stored) if isinstance(stored, dict) else stored


class Ranking(Options):
    """The verdicts for one purpose."""

    metric: Annotated[Metric, BeforeValidator(_as_metric)]
    best: str  # of the single models, on these rows
    from_base: dict[str, Difference]  # of every other method
    from_best: dict[str, Difference]  # likewise

    def written(self, gap: Difference) -> str:
        """The verdict, with the interval that decides it."""
        return f"{gap.verdict}: {self.metric.with_margin(gap.mean, gap.margin, gap.reference)}"

    @property
    def winners(self) -> list[str]:
        """The methods that are better than the base, and not worse than the best."""
        beaten = [key for key, gap in self.from_best.items() if gap.verdict == "worse"]
        better = [key for key, gap in self.from_base.items() if gap.verdict == "better"]
        return [key for key in better if key not in beaten]


def needed_for(shrinking: float, of_rows: float, of_reruns: float, repeats: int) -> Needed:
    """What makes an interval this share as wide, given the variances from its two sources.

    Each source may keep half of the allowed variance, and all that the other leaves.
    """
    allowed = shrinking**2 * (of_rows + of_reruns)
    more_rows = of_rows / (allowed - min(of_reruns, allowed / 2))
    more_reruns = of_reruns / (allowed - min(of_rows, allowed / 2))
    return Needed(rows=max(1.0, more_rows), repeats=math.ceil(repeats * max(1.0, more_reruns)))
