"""Paired intervals for the differences between methods, which all hold together."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from uqstudy.evaluation.purposes import Purpose
from uqstudy.evaluation.verdicts import Difference, Ranking, needed_for, verdict_on
from uqstudy.tasks.statistics import (
    StandardError,
    Values,
    combined_margin,
    independent_units,
    mean,
    standard_error,
)

# The chance that any interval of a purpose misses is 5%. Most of it goes to the comparisons with
# the base, and the rest to all other pairs, because the best is only known afterwards.
RISK_WITH_BASE, RISK_OF_OTHERS = 0.04, 0.01
# The degrees of freedom that the other pairs' reruns count for: in all, and for each of a pair's.
# With more, methods of unequal noise get over 5% of false verdicts in simulation.
MOST_BORROWED, BORROWED_FOR_EACH = 10, 5


class Differences:
    """Compares methods by their values (repeats, rows or blocks). The first method is the base."""

    def __init__(self, values: Mapping[str, Values], purpose: Purpose, margin: float) -> None:
        self.values, self.metric, self.margin = values, purpose.metric, margin
        self.base = next(iter(values))
        self.units = purpose.rows.units if purpose.rows else None
        self.weights = purpose.rows.weight if purpose.rows else None
        self.means = {key: mean(of_key.mean(0), self.weights) for key, of_key in values.items()}
        self.sign = 1 if self.metric.better == "higher" else -1

    def ranking(self, ranked: Sequence[str]) -> Ranking:
        """Finds the best of the `ranked` methods, and compares all with it and with the base."""
        scored = [key for key in ranked if key in self.values]
        best = max(scored, key=lambda key: self.sign * self.means[key], default=self.base)
        from_base, from_best = (
            {key: self.between(key, other) for key in self.values if key != other}
            for other in (self.base, best)
        )
        return Ranking(metric=self.metric, best=best, from_base=from_base, from_best=from_best)

    def between(self, key: str, other: str) -> Difference:
        gaps, reference = self.values[key] - self.values[other], self.means[other]
        errors = self._of_rows(gaps), self._of_reruns(gaps)
        risk = self._risk(self.base in (key, other))
        margin = combined_margin(*errors, risk=risk) if errors[0] else None
        gap, negligible = self.means[key] - reference, self.margin * abs(reference)
        verdict, needed = verdict_on(self.sign * gap, margin, negligible), None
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
        usual_variance, usual_jitter = self._usual_spreads
        expected = usual_variance * (jitter / usual_jitter if usual_jitter else 1)
        freedom = len(gaps) - 1
        repeated = sum(len(of_key) > 1 for of_key in self.values.values())
        borrowed = min(MOST_BORROWED, freedom * min(BORROWED_FOR_EACH, max(0, repeated - 2)))
        pooled = (freedom * variance + borrowed * expected) / (freedom + borrowed)
        return StandardError(math.sqrt(pooled / len(gaps)), freedom + borrowed)

    def _spreads(self, gaps: Values) -> tuple[float, float]:
        """The variance of the repeats' means, and the jitter: that of a row beside those means."""
        by_repeat = np.average(gaps, 1, self.weights)
        jitter = mean((gaps - by_repeat[:, None]).var(0, ddof=1), self.weights)
        return float(by_repeat.var(ddof=1)), jitter

    @cached_property
    def _usual_spreads(self) -> Values:
        pairs = (one - other for one, other in combinations(self.values.values(), 2))
        spreads: Values = np.mean([self._spreads(gaps) for gaps in pairs if len(gaps) > 1], 0)
        return spreads
