"""Compares what happened on a new file with what the export promised."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from uqstudy.calibration.params import UNFAMILIAR_SHARE
from uqstudy.evaluation.breakdowns import share_estimate
from uqstudy.monitoring.findings import Breakdown, Check, LabelledSlice
from uqstudy.monitoring.totals import Totals

# A rate of failures matters from this multiple of the promised one. The calibration rows are a
# sample, so even unchanged data does not get exactly the promised rate.
MATERIAL_RATIO = 1.5
MATERIAL_UNFAMILIAR, MATERIAL_ERROR = 0.1, 0.05  # rises in the share of rows
MAX_SLICES, PERIODS, ROWS_PER_PERIOD = 50, 12, 30


def unfamiliar_check(totals: Totals) -> Check:
    profile, (rows, count) = totals.export.metadata.profile, totals.overall[["rows", "unfamiliar"]]
    usual = max(UNFAMILIAR_SHARE, profile.unfamiliar_share if profile else 0)
    text = f"{count / rows:.0%} of the rows are unfamiliar, against about {usual:.0%} before."
    return _rate_check("unfamiliar rows", text, count, rows, usual, usual + MATERIAL_UNFAMILIAR)


def label_checks(totals: Totals) -> Iterator[Check]:
    """A class or a group is checked only if the export gave it a guarantee of its own."""
    calibrator, sums, classes = (
        totals.export.metadata.calibrator,
        totals.labelled,
        totals.schema.classes,
    )
    yield _coverage_check("", sums, calibrator.coverage)
    for (kind, column), table in totals.slices.items():
        for label, own in table.iterrows():
            by_class = kind == "class" and calibrator.class_bounds is not None
            if by_class or (column == calibrator.group_column and label in calibrator.group_bounds):
                yield _coverage_check(f" where '{column}' is '{label}'", own, calibrator.coverage)
    if calibrator.max_error is not None and sums["accepted"]:
        promised = calibrator.max_error if classes else 1 - calibrator.coverage
        rows, wrong = sums[["accepted", "accepted_wrong"]]
        text = f"{wrong / rows:.1%} of accepted rows are wrong, and the limit is {promised:.1%}."
        yield _rate_check("accepted error", text, wrong, rows, promised)
    if classes:
        rows, wrong, expected = sums["rows"], sums["error"], sums["expected"] / sums["rows"]
        text = (
            f"The accuracy is {1 - wrong / rows:.1%}, where the model expected {1 - expected:.1%}."
        )
        limit = max(expected + MATERIAL_ERROR, 1.25 * expected)
        yield _rate_check("accuracy", text, wrong, rows, expected, limit)
    settings = totals.export.metadata.evaluation
    if classes and settings and calibrator.recall:
        name, (recall,) = classes[calibrator.recall.code], settings.min_recall.values()
        table = totals.slices["class", totals.schema.target]
        if name in table.index:
            rows, found = table.loc[name, ["rows", "decided"]]
            text = f"The recall of '{name}' is {found / rows:.1%}, and {recall:.1%} was promised."
            yield _rate_check("recall", text, rows - found, rows, 1 - recall)


def breakdowns(totals: Totals) -> list[Breakdown]:
    found = []
    for (kind, column), table in totals.slices.items():
        shown = _periods(table) if kind == "day" else table.nlargest(MAX_SLICES, "rows")
        slices = [
            labelled_slice(label or "(empty)", own, totals) for label, own in shown.iterrows()
        ]
        found.append(Breakdown.model_validate({"kind": kind, "column": column, "slices": slices}))
    return [own for own in found if own.slices]


def labelled_slice(label: str, sums: Any, totals: Totals) -> LabelledSlice:
    rows, limited = int(sums["rows"]), totals.export.metadata.calibrator.max_error is not None
    nll, error = float(sums["nll"] / rows), float(sums["error"] / rows)
    return LabelledSlice(
        label=label,
        rows=rows,
        nll=nll if math.isfinite(nll) else None,
        error=error if totals.schema.classes else math.sqrt(error),
        coverage=share_estimate(int(sums["covered"]), rows),
        accepted_error=float(sums["accepted_wrong"] / sums["accepted"])
        if limited and sums["accepted"]
        else None,
    )


def _periods(by_day: Any) -> Any:
    """Pools consecutive days into periods with about equally many rows."""
    rows = by_day["rows"].to_numpy()
    count = np.clip(rows.sum() // ROWS_PER_PERIOD, 1, PERIODS)
    period = (rows.cumsum() - rows) * count // max(1, rows.sum())
    days = by_day.index.to_numpy().astype("int64").astype("datetime64[D]").astype(str)
    spans = {own: dict.fromkeys(days[period == own][[0, -1]]) for own in period}
    return by_day.groupby(np.array([" to ".join(spans[own]) for own in period], dtype=object)).sum()


def _coverage_check(where: str, sums: Any, coverage: float) -> Check:
    rows, covered = sums[["rows", "covered"]]
    text = f"Coverage{where} is {covered / rows:.1%}, and {100 * coverage:g}% was promised."
    return _rate_check(f"coverage{where}", text, rows - covered, rows, 1 - coverage)


def _rate_check(
    name: str, text: str, failures: float, rows: float, usual: float, material: float | None = None
) -> Check:
    """An exact binomial test of whether the failures are more frequent than `usual`."""
    p_value = float(stats.binom.sf(failures - 1, rows, usual))
    matters = bool(failures / rows >= (material or MATERIAL_RATIO * usual))
    return Check(name=name, text=text, p_value=p_value, matters=matters)
