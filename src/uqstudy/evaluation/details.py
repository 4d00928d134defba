"""The shipped model's test results in detail: by column, over time, by decision, and by example."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqstudy.calibration.coverage import Kind, Parts
from uqstudy.calibration.settings import Calibrator
from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import PARTS, Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.slices import spans
from uqstudy.evaluation.results import DecisionResults, GalleryRow, Line, Slice, Timeline, line
from uqstudy.models.trend import seasons_of
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import Estimate, Values, Weights, margin, mean, of_rows, share_of
from uqstudy.tasks.task import Scores

THRESHOLDS = np.geomspace(0.002, 0.5, 60)  # and the same from the other end
SHOWN = 8


def with_errors(parts: Parts, kind: Kind, scores: Scores, data: Prepared) -> dict[str, list[Slice]]:
    """The parts of this kind, by their column."""
    errors, test, found = scores["_error" + CALIBRATED], data.scored, dict[str, list[Slice]]()
    estimate = share_of if data.schema.classes else _mean_of
    for coverage, rows in parts:
        if coverage.kind == kind:
            error = estimate(errors[rows], of_rows(test.group, rows), of_rows(test.weight, rows))
            found.setdefault(coverage.column, []).append(Slice(coverage=coverage, error=error))
    return found


def over_time(parts: Parts, scores: Scores, data: Prepared) -> Timeline:
    assert data.summary.time
    splits = data.train, data.pool.take(slice(len(data.train), None)), data.calibration, data.test
    times = {
        n: rows.time
        for n, rows in zip(PARTS, splits, strict=True)
        if rows and rows.time is not None
    }
    (periods,) = with_errors(parts, "period", scores, data).values()
    return Timeline(
        column=data.summary.time,
        spans=dict(zip(times, spans(list(times.values()), data.summary.dated), strict=True)),
        periods=periods,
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
            by_series = known.groupby([past.time, *past.x[:, -codes:].T]).mean()
            wanted = pd.MultiIndex.from_arrays([then, *test.x[:, -codes:].T])
            of_series = by_series.reindex(wanted).to_numpy()
            guess = np.where(np.isnan(of_series), guess, of_series)
        missed = guess.argmax(1) != test.y if data.schema.classes else np.abs(guess[:, 0] - test.y)
        errors[name] = mean(missed, test.weight)
    return errors


def _mean_of(errors: Values, groups: NDArray[Any] | None, weights: Weights) -> Estimate:
    value, half = mean(errors, weights), margin(errors, groups, weights)
    if half is None:
        return Estimate(value=value, low=None, high=None)
    return Estimate(value=value, low=max(0.0, value - half), high=value + half)


def describe_decisions(
    scores: Scores, calibrator: Calibrator, classes: list[str], positive: int | None
) -> DecisionResults:
    weights = scores["_weight"]
    y, decided = (scores[name + CALIBRATED].astype(int) for name in ("_target", "_decision"))
    confusion, costs = np.zeros((len(classes), len(classes))), calibrator.costs
    np.add.at(confusion, (y, decided), weights / weights.mean())
    constant = None if costs is None else np.average(np.array(costs)[y], 0, scores["_weight"])
    return DecisionResults(
        confusion=confusion.tolist(),
        weighted=bool(np.ptp(weights)),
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
    positives, others = weights * (y == positive), weights * (y != positive)
    hits, alarms = (rows @ (probability[:, None] >= thresholds) for rows in (positives, others))
    with np.errstate(invalid="ignore"):  # `line` drops the thresholds that no row reaches
        curves = {"recall": hits / positives.sum(), "precision": hits / (hits + alarms)}
    if costs is not None and len(costs) == 2:
        negative = 1 - positive
        misses, rightly_passed = positives.sum() - hits, others.sum() - alarms
        total = costs[positive][positive] * hits + costs[positive][negative] * misses
        total += costs[negative][positive] * alarms + costs[negative][negative] * rightly_passed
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
