"""The shipped model's test results in detail: by column, over time, by decision, and by example."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqstudy.calibration.settings import Calibrator
from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import PARTS, Prepared
from uqstudy.data.rows import Rows, segments_of
from uqstudy.data.tables.dates import SECONDS_PER_DAY
from uqstudy.data.tables.roles import holds_dates, parse_ordered
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, text_cells
from uqstudy.errors import UserError
from uqstudy.evaluation.results import DecisionResults, GalleryRow, Line, Slice, Timeline, line
from uqstudy.models.trend import seasons_of
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import Estimate, Values, effective_rows, margin, mean, share_estimate
from uqstudy.tasks.task import Scores

MAX_VALUES = 20  # a column with more is cut into ranges, or its rarest values are pooled
RANGES, PERIODS, ROWS_PER_PERIOD = 5, 10, 30
Labelled = list[tuple[str, NDArray[np.bool_]]]  # slices: each one's label, and its rows
THRESHOLDS = np.geomspace(0.002, 0.5, 60)  # and the same from the other end
SHOWN = 8


def by_values(name: str, scores: Scores, data: Prepared) -> list[Slice]:
    schema, test = data.schema, data.scored
    assert isinstance(schema, Schema)
    table = Table("", {name: text_cells(test.cells[name])}, test.number, schema.separator)
    with suppress(UserError):  # some cells are words
        if len(set(test.cells[name])) > MAX_VALUES:
            values = parse_ordered(table, name, schema.parse_options)
            return _slices(_ranges(values, holds_dates(table[name]), RANGES), scores, data)
    return _slices(_commonest(test.cells[name]), scores, data)


def over_time(scores: Scores, data: Prepared) -> Timeline:
    assert data.summary.time and data.scored.time is not None
    parts = data.train, data.pool.take(slice(len(data.train), None)), data.calibration, data.test
    times = {
        n: own.time for n, own in zip(PARTS, parts, strict=True) if own and own.time is not None
    }
    count, dated = int(np.clip(len(data.scored) // ROWS_PER_PERIOD, 1, PERIODS)), data.summary.dated
    return Timeline(
        column=data.summary.time,
        spans=dict(zip(times, _spans(list(times.values()), dated), strict=True)),
        periods=_slices(_ranges(data.scored.time, dated, count), scores, data),
        error=mean(scores["_error" + CALIBRATED], data.scored.weight),
        baselines=_errors_of_repeating(data) if data.test else {},
    )


def _errors_of_repeating(data: Prepared) -> dict[str, float]:
    """The test error of repeating the last value, and the last of each season.

    With several rows for each time, a row repeats those with its categories or, failing any, all.
    """
    past, test = Rows.joined([data.pool, data.calibration]), data.test
    assert past.time is not None and test.time is not None
    times = np.unique(past.time)
    codes = len(data.schema.category_sizes) * (len(np.unique(past.time)) < len(past))
    y = np.eye(len(data.schema.classes))[past.y] if data.schema.classes else past.y[:, None]
    known, errors = pd.DataFrame(y), {}
    seasons = seasons_of(times) if data.summary.dated else {}
    if {"year", "week"} <= set(seasons):
        seasons["year"] = 52 * seasons["week"]  # so that the weekdays match
    for name, length in ({"value": 0.0} | seasons).items():
        then = np.full(len(test), times[-1])
        if length:
            cycles = np.ceil((test.time - times[-1]) / length - 0.01).clip(min=1)
            nearest = np.interp(test.time - cycles * length, times, np.arange(len(times)))
            then = times[nearest.round().astype(int)]
        guess = known.groupby(past.time).mean().loc[then].to_numpy()
        if codes:
            own = known.groupby([past.time, *past.x[:, -codes:].T]).mean()
            own = own.reindex(pd.MultiIndex.from_arrays([then, *test.x[:, -codes:].T])).to_numpy()
            guess = np.where(np.isnan(own), guess, own)
        missed = guess.argmax(1) != test.y if data.schema.classes else np.abs(guess[:, 0] - test.y)
        errors[name] = mean(missed, test.weight)
    return errors


def _slices(slices: Labelled, scores: Scores, data: Prepared) -> list[Slice]:
    covered, errors = (scores[name + CALIBRATED] for name in ("coverage", "_error"))

    return [
        Slice(
            label=label,
            rows=int(rows.sum()),
            coverage=share_of(covered[rows], data.scored.take(rows)),
            error=(share_of if data.schema.classes else _mean_of)(
                errors[rows], data.scored.take(rows)
            ),
        )
        for label, rows in slices
        if rows.any()
    ]


def share_of(hits: Values, rows: Rows) -> Estimate:
    worth = max(1, round(effective_rows(hits, rows.group, rows.weight)))
    return share_estimate(mean(hits, rows.weight) * worth, worth)


def _mean_of(errors: Values, rows: Rows) -> Estimate:
    value, half = mean(errors, rows.weight), margin(errors, rows.group, rows.weight)
    if half is None:
        return Estimate(value=value, low=None, high=None)
    return Estimate(value=value, low=max(0.0, value - half), high=value + half)


def _commonest(texts: NDArray[Any]) -> Labelled:
    _, index = segments_of(texts)
    shown = np.argsort(-np.bincount(index), kind="stable")[:MAX_VALUES]
    slices = [(texts[(index == key).argmax()] or "(empty)", index == key) for key in shown]
    return [*slices, ("(all others)", ~np.isin(index, shown))]


def _ranges(values: Values, dates: bool, count: int) -> Labelled:
    """Returns up to `count` ranges with about equally many rows."""
    edges = np.nanquantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower")
    empty, index = np.isnan(values), np.searchsorted(edges, values)
    ranges = [rows for place in range(count) if (rows := (index == place) & ~empty).any()]
    labels = _spans([values[rows] for rows in ranges], dates)
    return [*zip(labels, ranges, strict=True), ("(empty)", empty)]


def _spans(ranges: list[Values], dates: bool) -> list[str]:
    """Writes each range's ends, in the fewest digits that tell the ranges apart."""
    ends = np.array([[own.min(), own.max()] for own in ranges]).reshape(-1, 2)
    if dates:
        moments = (ends * SECONDS_PER_DAY).round().astype("int64").astype("datetime64[s]")
        forms = [np.datetime_as_string(moments, unit).tolist() for unit in ("D", "m", "s")]
    else:
        forms = [[[f"{end:.{digits}g}" for end in own] for own in ends] for digits in (6, 10, 17)]
    distinct = (own for own in forms if len({first for first, _ in own}) == len(own))
    return [" to ".join(dict.fromkeys(own)) for own in next(distinct, forms[-1])]


def describe_decisions(
    scores: Scores, calibrator: Calibrator, classes: list[str], positive: int | None
) -> DecisionResults:
    y, decided = (scores[name + CALIBRATED].astype(int) for name in ("_target", "_decision"))
    confusion, costs = np.zeros((len(classes), len(classes)), int), calibrator.costs
    np.add.at(confusion, (y, decided), 1)
    constant = None if costs is None else np.average(np.array(costs)[y], 0, scores["_weight"])
    return DecisionResults(
        confusion=confusion.tolist(),
        positive=None if positive is None else classes[positive],
        constant_costs={}
        if constant is None
        else dict(zip(classes, constant.tolist(), strict=True)),
        threshold=None
        if positive is None
        else decision_threshold(calibrator, positive, len(classes)),
        by_threshold={}
        if positive is None
        else _by_threshold(scores["_positive" + CALIBRATED], y, scores["_weight"], positive, costs),
    )


def decision_threshold(calibrator: Calibrator, positive: int, classes: int) -> float | None:
    """The probability from which the decision is the positive class, if one number says that."""
    costs, recall = calibrator.costs or [[0, 1], [1, 0]], calibrator.recall
    found = [recall.probability] if recall else []
    if classes == 2:
        negative = 1 - positive
        false_alarm = costs[negative][positive] - costs[negative][negative]
        miss = costs[positive][negative] - costs[positive][positive]
        found += [false_alarm / (false_alarm + miss)] if min(false_alarm, miss) > 0 else []
    return min(found, default=None)


def _by_threshold(
    probability: Values,
    y: NDArray[Any],
    weights: Values,
    positive: int,
    costs: list[list[float]] | None,
) -> dict[str, Line]:
    thresholds = np.unique([*THRESHOLDS, *(1 - THRESHOLDS)])
    own, others = weights * (y == positive), weights * (y != positive)
    hits, alarms = (rows @ (probability[:, None] >= thresholds) for rows in (own, others))
    with np.errstate(invalid="ignore"):  # `line` drops the thresholds that no row reaches
        curves = {"recall": hits / own.sum(), "precision": hits / (hits + alarms)}
    if costs is not None and len(costs) == 2:
        negative = 1 - positive
        total = costs[positive][positive] * hits + costs[positive][negative] * (own.sum() - hits)
        total += costs[negative][positive] * alarms + costs[negative][negative] * (
            others.sum() - alarms
        )
        curves["cost"] = total / weights.sum()
    return {name: line(thresholds, values) for name, values in curves.items()}


def gallery(scores: Scores, data: Prepared) -> dict[str, list[GalleryRow]]:
    """Picks test images or texts: the surest, the least sure, and sure mistakes."""
    test, classes, originals = data.test, data.schema.classes, data.originals
    if not (classes and test) or not (originals or isinstance(data.schema, ImageSchema)):
        return {}
    confidence, guess = (scores[name + CALIBRATED] for name in ("confidence", "_prediction"))
    surest_first = np.argsort(-confidence, kind="stable")
    if originals:
        surest_first = surest_first[np.isin(surest_first, list(map(int, originals.shown)))]
    chosen = {
        "Most certain": surest_first,
        "Least certain": surest_first[::-1],
        "Confident mistakes": surest_first[(guess != test.y)[surest_first]],
    }
    return {
        title: [
            GalleryRow(
                content=originals.shown[str(row)] if originals else as_base64(test.x[row]),
                truth=classes[test.y[row]],
                prediction=classes[int(guess[row])],
                confidence=float(confidence[row]),
            )
            for row in rows[:SHOWN]
        ]
        for title, rows in chosen.items()
    }
