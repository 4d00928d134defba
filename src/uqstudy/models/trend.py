"""A linear model of a target's trend and seasons, which can go on beyond the training rows.

Networks and trees cannot, so with a time they learn only what this model leaves over.
"""

from collections.abc import Sequence
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.arrays import namespace, side_by_side
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Fold
from uqstudy.data.tables.columns.date import DateColumn
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.models.references.reference import one_hot
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import Options
from uqstudy.runtime.workers import Workers
from uqstudy.tasks.statistics import Values, rmse

SEASONS = {"year": (365.25, 6), "week": (7.0, 3), "day": (1.0, 4)}  # in days, and their harmonics
KNOTS, TIMES_PER_KNOT = 50, 4  # of the level, which is a random walk between them
STIFFNESSES = (1e6, 100.0, 10.0, 1.0)  # the square of how many knots the level averages over
BENDS, MAX_CURVED_INPUTS = [-1.0, 0.0, 1.0], 40
PERIODS = 4
CLEARLY_BETTER = 1.02  # the factor in error by which each added freedom must pay
PENALTY, MAX_ROWS, POISSON_STEPS = 1.0, 50_000, 6
TRIAL_ROWS = 15_000  # enough to tell the forms apart
LEAST_DRIFT = 0.05  # of the errors' variance, at the longest horizon


class Form(NamedTuple):
    logarithmic: bool
    sloped: bool
    curved: bool
    stiffness: float


class Trend(Options):
    """Times are the standardised ones of the encoded rows."""

    inputs: InputSpec
    place: int  # of the time among the inputs
    first: float
    last: float  # the latest time that it was fitted on
    knots: int = 2
    bends: list[float] = []  # the values at which each numeric input's effect may turn
    waves: list[float] = []  # the period of each harmonic
    logarithmic: bool = False  # whether growth, seasons and noise are shares of the level
    weights: list[float] = []  # none for classes
    drift: float = 0.0  # the variance that the level gains for each unit of `horizons`

    def level(self, x: Any) -> tuple[Any, Any]:
        """Returns each row's expected target, and the unit in which its residual is measured."""
        xp, numbers, sizes = namespace(x), self._numbers(x), self.inputs.categories
        weights, width = xp.asarray(np.array(self.weights)), numbers.shape[1]
        value = (numbers * weights[:width]).sum(1)
        if sizes:
            codes = xp.asarray(x[:, self.inputs.numeric :], dtype=xp.int64)
            value = value + weights[codes + xp.asarray(np.cumsum([width, *sizes[:-1]]))].sum(1)
        if not self.logarithmic:
            return value, xp.ones_like(value)
        return (level := xp.exp(value.clip(-200, 200))), level

    def residuals(self, rows: Rows) -> Values:
        level, unit = self.level(rows.x)
        return (rows.y / rows.exposures - level) / unit

    def horizons(self, x: Any) -> Any:
        """Grows with the time since `last` as a random walk's variance, then as a wrong slope's."""
        ahead = (self._position(x) - 1).clip(min=0)
        return ahead * (1 + ahead)

    def in_periods(self, x: Any) -> Any:
        """Returns the rows as a network or trees see them: with a period in place of the time.

        They would memorise the noise of the last few days, or extrapolate it without limit.
        """
        xp, age = namespace(x), 1 - self._position(x)
        period = 1 - 2 * xp.floor(PERIODS * age).clip(0, PERIODS - 1) / (PERIODS - 1)
        return xp.where(self._is_time(x), xp.asarray(period[:, None], dtype=x.dtype), x)

    def features(self, x: NDArray[Any]) -> Any:
        """A sparse matrix of the numbers that `level` weighs, and an indicator of each level."""
        from scipy.sparse import csr_array, hstack

        levels = one_hot(x, self.inputs)[:, self.inputs.numeric :]
        return hstack([csr_array(self._numbers(x)), levels], "csr")

    def _numbers(self, x: Any) -> Any:
        """The weight of each knot, the time, the harmonics, and the other numbers with bends."""
        xp, time = namespace(x), self._time(x)[:, None]
        others = xp.where(self._is_time(x), 0, x)[:, : self.inputs.numeric]
        place = self._position(x).clip(0, 1)[:, None] * (self.knots - 1)
        parts = [(1 - abs(place - xp.arange(self.knots))).clip(min=0), time - self.last]
        if self.waves:
            angles = time * xp.asarray(2 * np.pi / np.array(self.waves))
            parts += [xp.sin(angles), xp.cos(angles)]
        hinges = [(others - bend).clip(min=0) for bend in self.bends]
        return side_by_side([*parts, *hinges, others])

    def _is_time(self, x: Any) -> Any:
        return namespace(x).arange(x.shape[1]) == self.place

    def _time(self, x: Any) -> Any:
        return namespace(x).asarray(x[:, self.place], dtype=namespace(x).float64)

    def _position(self, x: Any) -> Any:
        """From 0 at the first time to 1 at the last."""
        return (self._time(x) - self.first) / (self.last - self.first or 1)


def fit_trends(
    data: Prepared, inputs: InputSpec, folds: Sequence[Fold], workers: Workers
) -> list[Trend]:
    """Fits a trend on each fold's rows. Their form is the one that errs least after the origins."""
    assert isinstance(data.schema, Schema) and data.schema.time
    time, plan = data.schema.time, data.plan
    place = data.schema.places[time.name].start

    def flat(fold: Fold) -> tuple[Trend, Rows]:
        rows = data.pool.take(np.concatenate(fold))
        first, last = np.quantile(rows.x[:, place], [0, 1]).tolist()
        return Trend(inputs=inputs, place=place, first=first, last=last), rows

    if data.schema.classes:
        return [flat(fold)[0] for fold in folds]

    counts = data.schema.task == "count"

    def fitted(fold: Fold, form: Form, most: int = MAX_ROWS) -> Trend:
        start, rows = flat(fold)
        times = np.unique(rows.x[:, place])
        knots = int(np.clip(len(times) // TIMES_PER_KNOT, 2, KNOTS))
        shape = {"waves": _waves(times, time), "knots": knots, "bends": BENDS * form.curved}
        return _fit(start.model_copy(update=shape), rows.sample(most), form, counts)

    ahead = list(map(data.held_out_rows, range(len(plan.origins))))
    scales = [True] if counts else [False, True] if data.pool.y.min() > 0 else [False]
    curves = [False, True] if inputs.numeric <= MAX_CURVED_INPUTS else [False]
    forms = list(starmap(Form, product(scales, [False, True], curves, STIFFNESSES)))

    def trials(form: Form) -> list[Trend]:
        return [fitted(fold, form, TRIAL_ROWS) for fold in plan.origins]

    def error(form: Form) -> float:
        pairs = zip(trials(form), ahead, strict=True)
        errors = [rmse(r.y - r.exposures * own.level(r.x)[0], r.weight) for own, r in pairs]
        freedoms = form.logarithmic + form.sloped + form.curved + (form.stiffness < STIFFNESSES[0])
        return float(np.mean(errors) * CLEARLY_BETTER**freedoms)

    best = forms[np.argmin(workers.map(error, forms))]
    drift = {"drift": _drift(trials(best), ahead)}
    return [fitted(fold, best).model_copy(update=drift) for fold in folds]


def seasons_of(times: NDArray[Any]) -> dict[str, float]:
    """Returns the seasons that these distinct days show more than once, with their lengths."""
    step = float(np.median(np.diff(times)))
    return {n: days for n, (days, _) in SEASONS.items() if 1.9 * step < days < np.ptp(times) / 1.3}


def _waves(times: NDArray[Any], column: NumberColumn) -> list[float]:
    if not isinstance(column, DateColumn):
        return []
    days = times.astype(np.float64) * column.scale
    lengths = (own / k for n, own in seasons_of(days).items() for k in range(1, SEASONS[n][1] + 1))
    return [own / column.scale for own in lengths if own > 1.9 * np.median(np.diff(days))]


def _fit(start: Trend, rows: Rows, form: Form, counts: bool) -> Trend:
    """Ridge or Poisson regression, with a penalty on the level's steps from knot to knot."""
    from scipy.sparse import block_diag, diags_array, eye_array
    from scipy.sparse.linalg import spsolve

    x, weights = start.features(rows.x), rows.weights / rows.weights.mean()
    steps = diags_array([-1.0, 1.0], offsets=[0, 1], shape=(start.knots - 1, start.knots))
    penalties = [
        form.stiffness * len(rows) / start.knots * (steps.T @ steps),
        [[1e-6 if form.sloped else 1e12]],
        PENALTY * eye_array(x.shape[1] - start.knots - 1),
    ]

    def solve(y: Values, own: Values) -> Values:
        weighted = x.T @ diags_array(own)
        return spsolve((weighted @ x + block_diag(penalties)).tocsc(), weighted @ y)

    if not counts:
        solved = solve(np.log(rows.y) if form.logarithmic else rows.y, weights)
    else:  # by iteratively reweighted least squares
        mean = (rows.y + rows.y.mean() + 1e-3) / 2
        for _ in range(POISSON_STEPS):
            working = np.log(mean / rows.exposures) + rows.y / mean - 1
            solved = solve(working, weights * mean / mean.mean())
            mean = rows.exposures * np.exp((x @ solved).clip(-30, 30))
    return start.model_copy(update={"logarithmic": form.logarithmic, "weights": solved.tolist()})


def _drift(trends: Sequence[Trend], ahead: Sequence[Rows]) -> float:
    """Estimates how fast the level strays, from the mean errors of periods after each origin."""
    excess, reach, noise = [], [], []
    for trend, rows in zip(trends, ahead, strict=True):
        errors, horizons = trend.residuals(rows), trend.horizons(rows.x)
        for own in np.array_split(horizons.argsort(), min(4, len(rows))):
            excess.append(errors[own].mean() ** 2 - errors[own].var() / max(1, len(own) - 1))
            reach.append(np.mean(horizons[own]))
            noise.append(np.square(errors[own]).mean())
    return float(max(np.mean(excess) / np.mean(reach), LEAST_DRIFT * np.mean(noise) / max(reach)))
