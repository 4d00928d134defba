"""Compares how an export answered a file with what it expected and promised."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.calibrator import UNFAMILIAR_SHARE
from uqstudy.calibration.coverage import Coverage
from uqstudy.data.splitting import Index
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import Check
from uqstudy.shipping.tally import Scored
from uqstudy.tasks.intervals import StandardError, excess_p_value, p_value, standard_error
from uqstudy.tasks.metrics import METRICS
from uqstudy.tasks.statistics import Weights, mean

# A rate of failures matters from this multiple of the promised one. The calibration rows are a
# sample, so even unchanged data does not get exactly the promised rate.
MATERIAL_RATIO = 1.5
MATERIAL_UNFAMILIAR, MATERIAL_ERROR = 0.1, 0.05  # rises in the share of rows
MATERIAL_TOTAL = 1.25  # the ratio of two totals of a number, either way
MATERIAL_BIAS = 0.5  # of the expected RMSE. A 90% interval that is off by so much covers 86%
MOST = 0.5  # the share of rejected rows from which a file alerts
UNFAMILIAR = "unfamiliar rows"
REJECTED = "rejected rows"
ACCURACY = "accuracy"
TOTAL = "total"


def unfamiliar_check(export: Export, unfamiliar: NDArray[np.bool_], groups: Index | None) -> Check:
    usual_rate = max(UNFAMILIAR_SHARE, export.metadata.profile.unfamiliar_share)
    rate = unfamiliar.mean()
    text = f"{rate:.0%} of the rows are unfamiliar, against about {usual_rate:.0%} before."
    return _rate_check(
        UNFAMILIAR, text, unfamiliar, groups, None, usual_rate, usual_rate + MATERIAL_UNFAMILIAR
    )


def rejection_check(accepted: NDArray[np.bool_]) -> Check:
    """Alerts if most rows are rejected.

    Those rows went without a usable answer, so chance and what was usual are no excuse.
    """
    share = 1 - accepted.mean()
    text = f"{share:.0%} of the rows are not accepted."
    return Check(name=REJECTED, text=text, p_value=float(share <= MOST), matters=bool(share > MOST))


def label_checks(export: Export, scored: Scored, coverages: list[Coverage]) -> Iterator[Check]:
    """The checks that need true targets.

    A class or a segment is checked only if the export gave it a guarantee of its own.
    """
    calibrator = export.metadata.calibrator
    classes = export.task.classes
    rows = scored.rows
    yield from (_coverage_check(part, calibrator.coverage) for part in coverages if part.promised)
    if calibrator.max_error is not None and len(accepted := scored.take(scored["accepted"])):
        limit = export.task.allowed_error_rate(calibrator)
        error = accepted.mean("wrong")
        text = f"{error:.1%} of accepted rows are wrong, and the limit is {limit:.1%}."
        yield _rate_check(
            "accepted error",
            text,
            accepted["wrong"],
            accepted.rows.group,
            accepted.rows.weight,
            limit,
        )
    if classes or export.task.name == "labels":
        error = scored.mean("error")
        expected = scored.mean("expected")
        text = f"The accuracy is {1 - error:.1%}, where the model expected {1 - expected:.1%}."
        material = max(expected + MATERIAL_ERROR, 1.25 * expected)
        yield _rate_check(
            ACCURACY, text, scored["error"], rows.group, rows.weight, expected, material
        )
    if (
        classes
        and (rule := calibrator.recall)
        and len(of_class := scored.take(rows.y == rule.code))
    ):
        (recall,) = export.metadata.evaluation.min_recall.values()
        missed = of_class["decision"] != rule.code
        weights = of_class.rows.weight
        text = (
            f"The recall of '{classes[rule.code]}' is {1 - mean(missed, weights):.1%}, and "
            f"{recall:.1%} was promised."
        )
        yield _rate_check("recall", text, missed, of_class.rows.group, weights, 1 - recall)
    if "outcome" in scored.scores:
        yield _total_check(export, scored)


def _coverage_check(part: Coverage, promised: float) -> Check:
    share = part.share.value
    return Check(
        name=f"coverage{part.where}",
        text=f"Coverage{part.where} is {share:.1%}, and {100 * promised:g}% was promised.",
        p_value=part.p_value,
        matters=1 - share >= MATERIAL_RATIO * (1 - promised),
    )


def _total_check(export: Export, scored: Scored) -> Check:
    """Compares the true total with the predicted one.

    Intervals and accuracy can hold while a rare event has become three times as common.
    """
    true = scored.mean("outcome")
    predicted = scored.mean("mean")
    rows = scored.rows
    shares = rows.weights / rows.weights.sum()
    # Where no event occurs, the errors hardly vary. The model's own variance is then the floor.
    by_model = math.sqrt(np.square(shares) @ scored["variance"])
    measured = standard_error(scored["outcome"] - scored["mean"], rows.group, rows.weight)
    error = measured and StandardError(max(measured.size, by_model), measured.degrees_of_freedom)
    classes = export.task.classes
    positive = export.metadata.calibrator.positive
    matters = abs(true - predicted) >= MATERIAL_BIAS * math.sqrt(scored.mean("variance"))
    if scored["outcome"].min() >= 0 and predicted > 0:
        ratio = MATERIAL_RATIO if classes else MATERIAL_TOTAL
        matters |= max(true, predicted) >= ratio * min(true, predicted)
    true_total, predicted_total = (
        METRICS["rmse"].written(per_row * len(rows)) for per_row in (true, predicted)
    )
    text = f"The total of '{export.metadata.inputs.target}' is {true_total}"
    if classes and positive is not None:
        text = f"The class '{classes[positive]}' has {true * len(rows):,.0f} rows"
    text += f", and the model predicted {predicted_total}."
    return Check(name=TOTAL, text=text, p_value=p_value(true - predicted, error), matters=matters)


def _rate_check(
    name: str,
    text: str,
    failed: NDArray[Any],
    groups: Index | None,
    weights: Weights,
    usual_rate: float,
    material: float | None = None,
) -> Check:
    """Tests whether the failures are more frequent than `usual_rate`."""
    matters = mean(failed, weights) >= (material or MATERIAL_RATIO * usual_rate)
    chance = excess_p_value(failed, usual_rate, groups, weights)
    return Check(name=name, text=text, p_value=chance, matters=matters)
