"""How sure a statistic is: standard errors, 95% intervals, p-values and verdicts."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.options import Options
from uqstudy.tasks.statistics import Values, Weights, mean, or_ones

Verdict = Literal["better", "worse", "equivalent", "unresolved"]
FAR_TAIL = 0.9999  # about where a test decides, once it is corrected for a study's comparisons


class Estimate(Options):
    """A value with its 95% interval over the sample of rows."""

    value: float
    low: float | None
    high: float | None


class StandardError(NamedTuple):
    """A standard error, and how well it is itself known."""

    size: float
    degrees_of_freedom: int


def standard_error(
    values: Sequence[float] | Values, groups: NDArray[Any] | None = None, weights: Weights = None
) -> StandardError | None:
    """Of the mean, with any groups as its units. None for fewer than two."""
    index = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if (units := int(index.max(initial=0)) + 1) < 2:
        return None
    by_row = np.asarray(values)
    weights = or_ones(weights, index)
    sums = np.bincount(index, weights * (by_row - mean(by_row, weights))) / weights.sum()
    return StandardError(math.sqrt(sums @ sums * units / (units - 1)), units - 1)


def pseudo_values(values: Values, weights: Values, cells: NDArray[np.intp], count: int) -> Values:
    """One value for each of so many cells of rows. Their plain mean is the rows' weighted mean, and
    their spread gives its standard error, however unequal the cells are."""
    overall = mean(values, weights)
    deviations = np.bincount(cells, weights * (values - overall), count) / weights.sum()
    return overall + count * deviations


def jackknifed(whole: float, without_each: Sequence[float]) -> Values:
    """The same for a statistic that is no mean, from its values without one cell at a time."""
    return whole + (len(without_each) - 1) * (np.mean(without_each) - np.array(without_each))


def margin(
    values: Sequence[float] | Values, groups: NDArray[Any] | None = None, weights: Weights = None
) -> float | None:
    """The half-width of Student's 95% interval of the mean, with any groups as its units."""
    return combined_margin(standard_error(values, groups, weights))


def combined_margin(*errors: StandardError | None, risk: float = 0.05) -> float | None:
    """The same for a mean with several independent sources of error, at any risk of a miss."""
    from scipy.special import stdtrit

    total = _combined(errors, level := 1 - risk / 2)
    return float(stdtrit(total[1], level) * total[0]) if total else None


def verdict_on(gain: float, margin: float | None, negligible: float) -> Verdict:
    """Reads the interval `gain` ± `margin`. A size up to `negligible` does not matter."""
    if margin is None:
        return "unresolved"
    if abs(gain) + margin <= negligible:
        return "equivalent"
    if abs(gain) > margin:
        return "better" if gain > 0 else "worse"
    return "unresolved"


def p_value(estimate: float, *errors: StandardError | None) -> float:
    """Of the two-sided t-test that the true mean is 0."""
    from scipy.special import stdtr

    if (total := _combined(errors, FAR_TAIL)) is None or not estimate:
        return 1.0
    return float(2 * stdtr(total[1], -abs(estimate) / total[0])) if total[0] else 0.0


def _combined(errors: Sequence[StandardError | None], level: float) -> tuple[float, float] | None:
    """Adds the variances, and pools the degrees of freedom as Welch's test does.

    A few reruns often understate their spread, so each source counts by its margin at `level`.
    """
    from scipy.special import stdtrit

    if not (known := [error for error in errors if error]):
        return None
    sizes, freedoms = np.array(known).T
    if not sizes.any():
        return 0.0, 1.0
    shares = np.square(stdtrit(freedoms, level) * sizes / sizes.max())
    return math.hypot(*sizes), float(shares.sum() ** 2 / (shares**2 / freedoms).sum())


def effective_rows(
    values: NDArray[Any], groups: NDArray[Any] | None, weights: Weights = None
) -> float:
    """How many independent rows would tell the values' mean as well as these rows do."""
    most = independent_units(None, or_ones(weights, values))
    if groups is None:
        return most
    error = standard_error(values, groups, weights)
    units = independent_units(groups, weights)
    if not (error and error.size):
        return units
    variance = mean(np.square(values - mean(values, weights)), weights)
    return float(np.clip(variance / error.size**2, units, most))


def independent_units(groups: NDArray[Any] | None, weights: Weights = None) -> float:
    """The number of groups or rows, or fewer where they differ in weight (Kish's sample size)."""
    sizes = (
        weights
        if groups is None
        else np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    )
    if sizes is None or not len(sizes):
        return 0.0
    relative = sizes / sizes.max()  # whose squares cannot overflow
    return float(relative.sum() ** 2 / (relative @ relative))


def cautious_rows(worth: float, units: float) -> float:
    """Lowers an estimate of `effective_rows` by how unsure it is where the groups are few.

    The factor is the squared ratio of the normal quantile to Student's, about where a check alerts.
    """
    from scipy.special import ndtri, stdtrit

    return max(units, worth * float(ndtri(FAR_TAIL) / stdtrit(max(1, units - 1), FAR_TAIL)) ** 2)


def excess_p_value(
    failed: NDArray[Any],
    rate: float,
    groups: NDArray[Any] | None = None,
    weights: Weights = None,
    set_by: float | None = None,
) -> float:
    """The chance of at least so many failures, if their true share is `rate`.

    `set_by` is the number of rows that fixed that share, as they fix a conformal bound's. The true
    share then follows a beta distribution around it.
    """
    from scipy.special import bdtrc

    worth = effective_rows(failed * 1.0, groups, weights)
    if groups is not None:
        worth = cautious_rows(worth, independent_units(groups, weights))
    rows = max(1, round(worth))
    fewer = round(mean(failed, weights) * rows) - 1
    if not set_by:
        return float(bdtrc(fewer, rows, rate))
    from scipy.stats import betabinom

    return float(betabinom.sf(fewer, rows, rate * (set_by + 1), (1 - rate) * (set_by + 1)))


def share_of(hits: NDArray[Any], groups: NDArray[Any] | None, weights: Weights) -> Estimate:
    """The share of hits, with the interval that as many independent rows would give."""
    share = mean(hits, weights)
    worth = effective_rows(hits * 1.0, groups, weights)
    if np.any((hits > 0) & (hits < 1)):
        # Partial hits, as of a row's labels, vary less than whole ones, and so are worth more rows.
        worth *= share * (1 - share) / max(mean(np.square(hits - share), weights), 1 / worth)
    rows = max(1, round(worth))
    return share_estimate(share * rows, rows)


def share_estimate(count: float, rows: int) -> Estimate:
    """A share with its exact interval (Clopper and Pearson 1934)."""
    from scipy.special import betaincinv

    hits = round(count)
    misses = rows - round(count)
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
    return Estimate(value=float(count / rows), low=float(low), high=float(high))
