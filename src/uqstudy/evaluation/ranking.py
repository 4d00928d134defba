"""Paired intervals for the differences between methods, which all hold together."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from uqstudy.evaluation.verdicts import Difference, Purpose, Ranking, needed_for
from uqstudy.options import EXPORTED
from uqstudy.tasks.intervals import (
    StandardError,
    combined_margin,
    independent_units,
    standard_error,
    verdict_on,
)
from uqstudy.tasks.metrics import METRICS
from uqstudy.tasks.statistics import Values, mean

# The chance that any interval of a purpose misses is 5%. Most of it goes to the comparisons with
# the base, and the rest to all other pairs, because the best is only known afterwards.
RISK_WITH_BASE = 0.04
RISK_OF_OTHERS = 0.01
# The degrees of freedom that the other pairs' reruns count for: in all, and for each of a pair's.
# With more, methods of unequal noise get over 5% of false verdicts in simulation.
MOST_BORROWED = 10
BORROWED_FOR_EACH = 5


class Differences:
    """Compares methods by their values (repeats, rows or blocks). The first method is the base."""

    def __init__(self, values: Mapping[str, Values], purpose: Purpose, margin: float) -> None:
        self.values = values
        self.metric = purpose.metric
        self.margin = margin
        self.base = next(iter(values))
        self.purpose = purpose
        self.units = purpose.rows.units if purpose.rows else None
        self.weights = purpose.rows.weight if purpose.rows else None
        self.means = {key: mean(of_key.mean(0), self.weights) for key, of_key in values.items()}
        self.sign = 1 if self.metric.better == "higher" else -1

    def ranking(self, competing: Sequence[str]) -> Ranking:
        """Finds the best of the `competing` methods, and compares all with it and with the base."""
        keys = [key for key in competing if key in self.values]
        best = max(keys, key=lambda key: self.sign * self.means[key], default=self.base)
        from_base, from_best = (
            {key: self.between(key, other) for key in self.values if key != other}
            for other in (self.base, best)
        )
        return Ranking(metric=self.metric, best=best, from_base=from_base, from_best=from_best)

    def from_base(self, values: Values) -> Difference:
        """Compares one more model with the base."""
        extended = Differences({**self.values, EXPORTED: values}, self.purpose, self.margin)
        return extended.between(EXPORTED, self.base)

    def between(self, key: str, other: str) -> Difference:
        gaps = self.values[key] - self.values[other]
        reference = self.means[other]
        errors = self._of_rows(gaps), self._of_reruns(gaps)
        risk = self._risk(self.base in (key, other))
        margin = combined_margin(*errors, risk=risk) if errors[0] else None
        gap = self.means[key] - reference
        negligible = self.margin * abs(reference)
        verdict = verdict_on(self.sign * gap, margin, negligible)
        needed = None
        settling = max(abs(gap), negligible - abs(gap))  # the widest margin that would
        if verdict == "unresolved" and margin and settling:
            of_rows, of_reruns = (error.size**2 if error else 0.0 for error in errors)
            needed = needed_for(settling / margin, of_rows, of_reruns, len(gaps))
        return Difference(
            mean=gap, margin=margin, reference=reference, verdict=verdict, needed=needed
        )

    def _risk(self, with_base: bool) -> float:
        others = len(self.values) - 1
        return RISK_WITH_BASE / others if with_base else RISK_OF_OTHERS / math.comb(others, 2)

    def _of_rows(self, gaps: Values) -> StandardError | None:
        """The luck of the rows, without the jitter, which is in the luck of the reruns already."""
        error = standard_error(gaps.mean(0), self.units, self.weights)
        if error is None or len(gaps) < 2:
            return error
        rows = gaps.shape[1] if self.weights is None else independent_units(None, self.weights)
        of_jitter = self._spreads(gaps)[1] / (len(gaps) * rows)
        return error._replace(size=math.sqrt(max(0.0, error.size**2 - of_jitter)))

    def _of_reruns(self, gaps: Values) -> StandardError | None:
        """The luck of the seeds and folds, for the differences (repeats, rows) of one pair.

        A few repeats say little of it, so their variance is averaged with what the pair's jitter
        suggests, going by all pairs.
        """
        if len(gaps) < 2:
            return None
        variance, jitter = self._spreads(gaps)
        freedom = len(gaps) - 1
        expected = self._usual_ratio * jitter if jitter else variance
        repeated_methods = sum(len(of_key) > 1 for of_key in self.values.values())
        borrowed_freedom = min(
            MOST_BORROWED, freedom * min(BORROWED_FOR_EACH, max(0, repeated_methods - 2))
        )
        pooled = (freedom * variance + borrowed_freedom * expected) / (freedom + borrowed_freedom)
        return StandardError(math.sqrt(pooled / len(gaps)), freedom + borrowed_freedom)

    def _spreads(self, gaps: Values) -> tuple[float, float]:
        """The variance of the repeats' means, and the jitter: that of a row beside those means."""
        by_repeat = np.average(gaps, 1, self.weights)
        jitter = mean((gaps - by_repeat[:, None]).var(0, ddof=1), self.weights)
        return float(by_repeat.var(ddof=1)), jitter

    @cached_property
    def _usual_ratio(self) -> float:
        """The usual ratio of a pair's variance to its jitter.

        It is the median pair's, so that one erratic method does not widen the intervals of all, and
        it is corrected for the skew of a variance.
        """
        from scipy.special import chdtri

        pairs = (one - other for one, other in combinations(self.values.values(), 2))
        spreads = [self._spreads(gaps) for gaps in pairs if len(gaps) > 1]
        freedom = max(map(len, self.values.values())) - 1
        ratio = np.median([variance / jitter for variance, jitter in spreads if jitter])
        return float(ratio * freedom / chdtri(freedom, 0.5))


def validation_differences(
    losses: Mapping[str, Sequence[Sequence[float]]], margin: float
) -> Differences:
    """Compares `MethodResults.validation_losses`, which may be of different studies.

    Where those differ in their repeats or blocks, it averages over them.
    """
    values = {key: np.array(of_key) for key, of_key in losses.items()}
    for axis in (0, 1):
        if len({of_key.shape[axis] for of_key in values.values()}) > 1:
            values = {key: of_key.mean(axis, keepdims=True) for key, of_key in values.items()}
    return Differences(values, Purpose(METRICS["validation_loss"]), margin)
