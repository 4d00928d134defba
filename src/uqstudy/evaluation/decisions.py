"""How the shipped model's `decision` column does on the test rows."""

import numpy as np

from uqstudy.calibration.settings import Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult, positive_class
from uqstudy.evaluation.results import DecisionResults, Line, line

THRESHOLDS = np.geomspace(0.002, 0.5, 60)  # and the same from the other end


def describe_decisions(
    result: RepeatResult, data: Prepared, settings: Evaluation
) -> DecisionResults | None:
    classes, y = data.schema.classes, data.parts["test"].y
    if not classes:
        return None
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (y, result.scores["_decision" + CALIBRATED].astype(int)), 1)
    costs, positive = result.calibrator.costs, positive_class(data, settings)
    constant = None if costs is None else np.array(costs)[y].mean(0)
    return DecisionResults(
        confusion=confusion.tolist(),
        positive=None if positive is None else classes[positive],
        constant_costs={}
        if constant is None
        else dict(zip(classes, constant.tolist(), strict=True)),
        threshold=None if positive is None else _threshold(result, positive, len(classes)),
        by_threshold={} if positive is None else _by_threshold(result, y, positive),
    )


def _threshold(result: RepeatResult, positive: int, classes: int) -> float | None:
    """The probability from which the decision is the positive class, if one number says that."""
    costs, recall = result.calibrator.costs or [[0, 1], [1, 0]], result.calibrator.recall
    found = [recall.probability] if recall else []
    if classes == 2:
        negative = 1 - positive
        false_alarm = costs[negative][positive] - costs[negative][negative]
        miss = costs[positive][negative] - costs[positive][positive]
        found += [false_alarm / (false_alarm + miss)] if min(false_alarm, miss) > 0 else []
    return min(found, default=None)


def _by_threshold(result: RepeatResult, y: np.ndarray, positive: int) -> dict[str, Line]:
    probability, costs = result.scores["_positive" + CALIBRATED], result.calibrator.costs
    thresholds, own = np.unique([*THRESHOLDS, *(1 - THRESHOLDS)]), y == positive
    hits, alarms = ((probability[rows, None] >= thresholds).sum(0) for rows in (own, ~own))
    with np.errstate(invalid="ignore"):  # `line` drops the thresholds that no row reaches
        curves = {"recall": hits / own.sum(), "precision": hits / (hits + alarms)}
    if costs is not None and len(costs) == 2:
        negative = 1 - positive
        total = costs[positive][positive] * hits + costs[positive][negative] * (own.sum() - hits)
        total += costs[negative][positive] * alarms + costs[negative][negative] * (
            (~own).sum() - alarms
        )
        curves["cost"] = total / len(y)
    return {name: line(thresholds, values) for name, values in curves.items()}
