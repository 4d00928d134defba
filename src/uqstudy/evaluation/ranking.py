"""Paired tests of the differences between methods, corrected for their number."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from uqstudy.data.splitting import Index
from uqstudy.evaluation.results import Difference, Ranking
from uqstudy.tasks.metrics import METRICS
from uqstudy.tasks.statistics import (
    Values,
    Weights,
    clear_by_holm,
    combined_margin,
    p_value,
    standard_error,
)

ByRow = Mapping[str, Mapping[str, Values]]  # by metric and then by method: (repeats, test rows)


class Differences:
    """Tests every pair of methods in every metric, because the best is only known afterwards."""

    def __init__(self, scores: ByRow, units: Index | None = None, weights: Weights = None) -> None:
        """`units` groups the rows that are not independent of each other."""
        self.means = {
            n: {k: float(np.average(own.mean(0), weights=weights)) for k, own in by.items()}
            for n, by in scores.items()
        }
        tests = {}
        for metric, methods in scores.items():
            means = {
                key: (np.average(own, 1, weights), own.mean(0)) for key, own in methods.items()
            }
            for one, other in combinations(methods, 2):
                by_repeat, by_row = map(np.subtract, means[one], means[other])
                errors = standard_error(by_repeat), standard_error(by_row, units, weights)
                tests[metric, one, other] = float(np.average(by_row, weights=weights)), errors
        verdicts = clear_by_holm([p_value(mean, *errors) for mean, errors in tests.values()])
        self.pairs: dict[tuple[str, str, str], Difference] = {}
        for ((metric, one, other), (mean, errors)), clear in zip(
            tests.items(), verdicts, strict=True
        ):
            own = Difference(mean=mean, margin=combined_margin(*errors), clear=clear)
            self.pairs[metric, one, other] = own
            self.pairs[metric, other, one] = own.model_copy(update={"mean": -mean})

    def ranking(self, metric: str, ranked: list[str]) -> Ranking:
        """Finds the best of the `ranked` methods, and compares all with it and with the first."""
        means, none = self.means[metric], Difference(mean=0.0, margin=None, clear=False)
        best = (max if METRICS[metric].better == "higher" else min)(ranked, key=means.__getitem__)
        from_base, from_best = (
            {key: self.pairs.get((metric, key, other), none) for key in means}
            for other in (next(iter(means)), best)
        )
        return Ranking(ranked=ranked, best=best, from_base=from_base, from_best=from_best)
