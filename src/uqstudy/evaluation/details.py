"""The shipped model's test results in detail: by column, by decision, and by example."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.coverage import Kind, Parts
from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.results import DecisionResults, GalleryRow, Line, Slice, line
from uqstudy.tasks.intervals import Estimate, margin, share_of
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import Values, Weights, mean, of_rows
from uqstudy.tasks.task import Scores

THRESHOLDS = np.geomspace(0.002, 0.5, 60)  # and the same from the other end
SHOWN = 8  # examples in each row of the gallery


def with_errors(parts: Parts, kind: Kind, scores: Scores, data: Prepared) -> dict[str, list[Slice]]:
    """The parts of this kind, by their column."""
    errors = scores["_error" + CALIBRATED]
    test = data.scored
    by_column: dict[str, list[Slice]] = {}
    estimate = share_of if data.schema.classes else _mean_of
    sizes = scores.get("set_size" + CALIBRATED, scores.get("interval_width" + CALIBRATED))
    assert sizes is not None
    for coverage, rows in parts:
        if coverage.kind == kind:
            error = estimate(errors[rows], of_rows(test.group, rows), of_rows(test.weight, rows))
            size = mean(sizes[rows], of_rows(test.weight, rows))
            by_column.setdefault(coverage.column, []).append(
                Slice(coverage=coverage, error=error, size=size)
            )
    return by_column


def _mean_of(errors: Values, groups: NDArray[Any] | None, weights: Weights) -> Estimate:
    value = mean(errors, weights)
    half = margin(errors, groups, weights)
    if half is None:
        return Estimate(value=value, low=None, high=None)
    return Estimate(value=value, low=max(0.0, value - half), high=value + half)


def describe_decisions(
    scores: Scores, calibrator: Calibrator, classes: list[str], positive: int | None
) -> DecisionResults:
    weights = scores["_weight"]
    y, decided = (scores[name + CALIBRATED].astype(int) for name in ("_target", "_decision"))
    confusion = np.zeros((len(classes), len(classes)))
    costs = calibrator.costs
    np.add.at(confusion, (y, decided), weights / weights.mean())
    constant_costs = {}
    if costs is not None:
        of_constants = np.average(np.array(costs)[y], 0, weights)
        constant_costs = dict(zip(classes, of_constants.tolist(), strict=True))
    threshold = None
    by_threshold = {}
    if positive is not None:
        threshold = decision_threshold(calibrator, positive, len(classes))
        by_threshold = _by_threshold(scores["_positive" + CALIBRATED], y, weights, positive, costs)
    return DecisionResults(
        confusion=confusion.tolist(),
        weighted=bool(np.ptp(weights)),
        positive=None if positive is None else classes[positive],
        constant_costs=constant_costs,
        threshold=threshold,
        by_threshold=by_threshold,
    )


def decision_threshold(calibrator: Calibrator, positive: int, classes: int) -> float | None:
    """The probability from which the decision is the positive class, if one number says that."""
    costs = calibrator.costs or [[0, 1], [1, 0]]
    recall = calibrator.recall
    thresholds = [recall.probability] if recall else []
    if classes == 2:
        negative = 1 - positive
        false_alarm = costs[negative][positive] - costs[negative][negative]
        miss = costs[positive][negative] - costs[positive][positive]
        thresholds += [false_alarm / (false_alarm + miss)] if min(false_alarm, miss) > 0 else []
    return min(thresholds, default=None)


def _by_threshold(
    probability: Values,
    y: NDArray[Any],
    weights: Values,
    positive: int,
    costs: list[list[float]] | None,
) -> dict[str, Line]:
    thresholds = np.unique([*THRESHOLDS, *(1 - THRESHOLDS)])
    positives = weights * (y == positive)
    negatives = weights * (y != positive)
    hits, alarms = (rows @ (probability[:, None] >= thresholds) for rows in (positives, negatives))
    with np.errstate(invalid="ignore"):  # `line` drops the thresholds that no row reaches
        curves = {"recall": hits / positives.sum(), "precision": hits / (hits + alarms)}
    if costs is not None and len(costs) == 2:
        negative = 1 - positive
        misses = positives.sum() - hits
        rightly_passed = negatives.sum() - alarms
        total = costs[positive][positive] * hits + costs[positive][negative] * misses
        total += costs[negative][positive] * alarms + costs[negative][negative] * rightly_passed
        curves["cost"] = total / weights.sum()
    return {name: line(thresholds, values) for name, values in curves.items()}


def gallery(scores: Scores, data: Prepared) -> dict[str, list[GalleryRow]]:
    """Picks test images or texts: the surest, the least sure, and sure mistakes."""
    test = data.test
    classes = data.schema.classes
    originals = data.originals
    if not (classes and test) or not (originals or isinstance(data.schema, ImageSchema)):
        return {}
    confidence, guess = (scores[name + CALIBRATED] for name in ("confidence", "_prediction"))
    surest_first = np.argsort(-confidence, kind="stable")
    if originals:
        surest_first = surest_first[np.isin(surest_first, list(map(int, originals.shown)))]
    by_title = {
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
        for title, rows in by_title.items()
    }
