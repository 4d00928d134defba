"""Compares a new file with what the export saw and promised, from sums gathered chunk by chunk."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from uqstudy.calibration.settings import UNFAMILIAR_SHARE, Calibrator
from uqstudy.data.rows import Rows, segments_of
from uqstudy.data.tables.columns import AnyColumn
from uqstudy.data.tables.columns.column import Status
from uqstudy.data.tables.schema import Schema
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import MATERIAL_PSI, Breakdown, Check, ColumnDrift, LabelledSlice
from uqstudy.shipping.profile import by_column, empty_cells
from uqstudy.tasks.classification import ClassAnswers
from uqstudy.tasks.statistics import share_estimate
from uqstudy.tasks.task import Answers

CLIP = 5.0  # on standardised values, so that a few wild ones do not move a mean
BINS_SHOWN = 20  # of a histogram: those that changed most
LEAST_EXPECTED = 2  # rows in a bin, below which it is pooled for the chi-squared test
# A rate of failures matters from this multiple of the promised one. The calibration rows are a
# sample, so even unchanged data does not get exactly the promised rate.
MATERIAL_RATIO = 1.5
MATERIAL_UNFAMILIAR, MATERIAL_ERROR = 0.1, 0.05  # rises in the share of rows
MAX_SLICES, PERIODS, ROWS_PER_PERIOD = 50, 12, 30


class Sums:
    """Each table holds sums, and the number of rows in `rows`. See `_effective` for weights."""

    def __init__(self, export: Export) -> None:
        self.export, self.schema = export, export.metadata.inputs
        self.cells: dict[str, pd.Series] = {}  # by column
        self.histograms: dict[str, Any] = {}
        self.overall, self.labelled = pd.Series(dtype=float), pd.Series(dtype=float)
        self.slices: dict[tuple[str, str], pd.DataFrame] = {}  # by kind and column

    def add(self, answers: Answers[Any]) -> None:
        """`error` is 1 for a wrong class, or the squared error. `expected` is its expectation."""
        self._add_cells(rows := answers.rows)
        scores = {
            "unfamiliar": answers.unfamiliar,
            "accepted": answers.accepted,
            "expected": answers.expected_squared_errors,
        }
        self.overall = self.overall.add(_as_frame(scores).sum(), fill_value=0)
        if not (labelled := rows.labelled).any():
            return
        scores |= {
            "accepted_wrong": answers.accepted & answers.wrong,
            "nll": answers.nll,
            "error": answers.errors.square(),
            "covered": answers.covered,
        }
        if isinstance(answers, ClassAnswers):
            scores["decided"] = answers.decision == answers.y
        weights = rows.weights
        frame = (
            _as_frame(scores).mul(weights, axis=0).assign(squares=weights**2, counted=1.0)[labelled]
        )
        self.labelled = self.labelled.add(frame.sum(), fill_value=0)
        for name, keys in self._keys(rows.take(labelled)).items():
            self.slices[name] = (
                frame.groupby(keys).sum().add(self.slices.get(name, 0), fill_value=0)
            )

    def _add_cells(self, rows: Rows) -> None:
        for column, inputs, status in by_column(self.schema, rows):
            empty = empty_cells(column, inputs, status)
            sums = {
                "empty": empty.sum(),
                "far_off": (status == Status.FAR_OFF).sum(),
                "rare": (status == Status.RARE_LEVEL).sum(),
                "sum": inputs[~empty, 0].astype(np.float64).clip(-CLIP, CLIP).sum(),
            }
            self.cells[column.name] = pd.Series(sums) + self.cells.get(column.name, 0)
            if histogram := self.export.metadata.profile.histograms.get(column.name):
                counts = histogram.count(column, inputs, status)
                self.histograms[column.name] = counts + self.histograms.get(column.name, 0)

    def _keys(self, rows: Rows) -> dict[tuple[str, str], Any]:
        keys: dict[tuple[str, str], Any] = {}
        if self.schema.classes:
            keys["class", self.schema.target] = np.array(self.schema.classes, dtype=object)[rows.y]
        for name in (
            own for own in self.export.metadata.evaluation.named_columns if own in rows.cells
        ):
            segments, index = segments_of(rows.cells[name])
            keys["group", name] = np.array(segments, dtype=object)[index]
        if isinstance(self.schema, Schema) and self.schema.first_date and rows.time is not None:
            keys["day", self.schema.first_date.name] = np.floor(rows.time)
        return keys


def _as_frame(scores: dict[str, Tensor]) -> pd.DataFrame:
    return pd.DataFrame({name: own.double().numpy() for name, own in scores.items()}).assign(
        rows=1.0
    )


def _effective(tally: Any) -> Any:
    """Scales the weighted sums of labelled rows to the number of equal rows that they are worth."""
    return tally * (tally["rows"] / tally["squares"])


def column_drift(sums: Sums) -> list[tuple[ColumnDrift, Check]]:
    """Returns the most changed columns first. A later date is no drift, so only its gaps count."""
    rows, found = int(sums.overall["rows"]), []
    for column in sums.schema.columns if isinstance(sums.schema, Schema) else []:
        if histogram := sums.export.metadata.profile.histograms.get(column.name):
            counts = np.stack([histogram.counts, sums.histograms[column.name]])
            found.append(
                _drift(column, histogram.labels(column), counts, sums.cells[column.name] / rows)
            )
    return sorted(found, key=lambda pair: -pair[0].size)


def stability_index(before: Any, now: Any) -> float:
    """The population stability index: the sum of (q - p) ln(q / p) over the bins' shares.

    Each share gets a floor of 0.1%, so that a bin without rows does not make it infinite.
    """
    p, q = (np.maximum(counts / counts.sum(), 1e-3) for counts in (before, now))
    return float(((q - p) * np.log(q / p)).sum())


def _drift(
    column: AnyColumn, labels: list[str], counts: Any, cells: Any
) -> tuple[ColumnDrift, Check]:
    """`counts` is (before and now, bins). `cells` holds the sums over its cells, for each row."""
    size = stability_index(*counts)
    small = counts.sum(0) * counts.sum(1).min() / counts.sum() < LEAST_EXPECTED
    pooled = np.column_stack([counts[:, ~small], counts[:, small].sum(1)])
    pooled = pooled[:, pooled.any(0)]
    p_value = float(stats.chi2_contingency(pooled).pvalue) if pooled.shape[1] > 1 else 1.0
    shares, filled = counts / counts.sum(1, keepdims=True), 1 - cells["empty"]
    changes = np.abs(shares[1] - shares[0])
    used = counts.any(0) & ((-changes).argsort(kind="stable").argsort() < BINS_SHOWN)
    grown = int((shares[1] - shares[0]).argmax())
    text = (
        f"'{column.name}' has drifted (PSI {size:.2f}). The values '{labels[grown]}' make up "
        f"{shares[1, grown]:.0%} of the rows, against {shares[0, grown]:.0%} before."
    )
    drift = ColumnDrift(
        name=column.name,
        size=size,
        mean_shift=float(cells["sum"] / filled) if column.role == "number" and filled else None,
        empty=float(cells["empty"]),
        far_off=float(cells["far_off"]),
        unseen=float(cells["rare"]),
        labels=[label for label, own in zip(labels, used, strict=True) if own],
        before=shares[0, used].tolist(),
        now=shares[1, used].tolist(),
    )
    matters = size >= MATERIAL_PSI
    return drift, Check(name=f"drift of {column.name}", text=text, p_value=p_value, matters=matters)


def unfamiliar_check(sums: Sums) -> Check:
    rows, count = sums.overall[["rows", "unfamiliar"]]
    usual = max(UNFAMILIAR_SHARE, sums.export.metadata.profile.unfamiliar_share)
    text = f"{count / rows:.0%} of the rows are unfamiliar, against about {usual:.0%} before."
    return _rate_check("unfamiliar rows", text, count, rows, usual, usual + MATERIAL_UNFAMILIAR)


def label_checks(sums: Sums) -> Iterator[Check]:
    """A class or a group is checked only if the export gave it a guarantee of its own."""
    calibrator, classes = sums.export.metadata.calibrator, sums.schema.classes
    tally = _effective(sums.labelled)
    yield _coverage_check("", tally, calibrator, "")
    for (kind, column), table in sums.slices.items():
        for label, own in table.iterrows():
            by_class = kind == "class" and calibrator.class_bounds is not None
            if by_class or (
                column == calibrator.segment_column and label in calibrator.segment_bounds
            ):
                yield _coverage_check(
                    f" where '{column}' is '{label}'", _effective(own), calibrator, label
                )
    if calibrator.max_error is not None and tally["accepted"]:
        promised = sums.export.task.allowed_error_rate(calibrator)
        rows, wrong = tally[["accepted", "accepted_wrong"]]
        text = f"{wrong / rows:.1%} of accepted rows are wrong, and the limit is {promised:.1%}."
        yield _rate_check("accepted error", text, wrong, rows, promised)
    if classes:
        rows, wrong, expected = tally["rows"], tally["error"], tally["expected"] / tally["rows"]
        text = (
            f"The accuracy is {1 - wrong / rows:.1%}, where the model expected {1 - expected:.1%}."
        )
        limit = max(expected + MATERIAL_ERROR, 1.25 * expected)
        yield _rate_check("accuracy", text, wrong, rows, expected, limit)
    settings = sums.export.metadata.evaluation
    if classes and calibrator.recall:
        name, (recall,) = classes[calibrator.recall.code], settings.min_recall.values()
        table = sums.slices["class", sums.schema.target]
        if name in table.index:
            rows, found = _effective(table.loc[name])[["rows", "decided"]]
            text = f"The recall of '{name}' is {found / rows:.1%}, and {recall:.1%} was promised."
            yield _rate_check("recall", text, rows - found, rows, 1 - recall)


def breakdowns(sums: Sums) -> list[Breakdown]:
    found = []
    for (kind, column), table in sums.slices.items():
        shown = _periods(table) if kind == "day" else _largest(table)
        slices = [labelled_slice(label or "(empty)", own, sums) for label, own in shown.iterrows()]
        found.append(Breakdown.model_validate({"kind": kind, "column": column, "slices": slices}))
    return [own for own in found if own.slices]


def labelled_slice(label: str, tally: Any, sums: Sums) -> LabelledSlice:
    counted, tally = int(tally["counted"]), _effective(tally)
    rows, limited = tally["rows"], sums.export.metadata.calibrator.max_error is not None
    nll, error = float(tally["nll"] / rows), float(tally["error"] / rows)
    return LabelledSlice(
        label=label,
        rows=counted,
        nll=nll if math.isfinite(nll) else None,
        error=sums.export.task.overall_error(error),
        coverage=share_estimate(tally["covered"] / rows * round(rows), round(rows)),
        accepted_error=float(tally["accepted_wrong"] / tally["accepted"])
        if limited and tally["accepted"]
        else None,
    )


def _largest(table: Any) -> Any:
    """Keeps the largest slices, and pools the others."""
    ranked = table.sort_values("counted", ascending=False, kind="stable")
    others = ranked[MAX_SLICES:].sum().to_frame("(all others)").T
    return pd.concat([ranked[:MAX_SLICES], others]) if len(ranked) > MAX_SLICES else ranked


def _periods(by_day: Any) -> Any:
    """Pools consecutive days into periods with about equally many rows."""
    rows = by_day["counted"].to_numpy()
    count = np.clip(rows.sum() // ROWS_PER_PERIOD, 1, PERIODS)
    period = (rows.cumsum() - rows) * count // max(1, rows.sum())
    days = by_day.index.to_numpy().astype("int64").astype("datetime64[D]").astype(str)
    spans = {own: dict.fromkeys(days[period == own][[0, -1]]) for own in period}
    return by_day.groupby(np.array([" to ".join(spans[own]) for own in period], dtype=object)).sum()


def _coverage_check(where: str, tally: Any, calibrator: Calibrator, label: str) -> Check:
    """A bound that few rows set has a coverage of its own, which follows a beta distribution."""
    coverage, set_by = calibrator.coverage, calibrator.evidence.get(label)
    rows, covered = tally[["rows", "covered"]]
    text = f"Coverage{where} is {covered / rows:.1%}, and {100 * coverage:g}% was promised."
    check = _rate_check(f"coverage{where}", text, rows - covered, rows, 1 - coverage)
    if not set_by:
        return check
    shape = (1 - coverage) * (set_by + 1), coverage * (set_by + 1)
    p_value = stats.betabinom.sf(round(rows - covered) - 1, round(rows), *shape)
    return check.model_copy(update={"p_value": float(p_value)})


def _rate_check(
    name: str, text: str, failures: float, rows: float, usual: float, material: float | None = None
) -> Check:
    """An exact binomial test of whether the failures are more frequent than `usual`."""
    p_value = float(stats.binom.sf(round(failures) - 1, round(rows), usual))
    matters = bool(failures / rows >= (material or MATERIAL_RATIO * usual))
    return Check(name=name, text=text, p_value=p_value, matters=matters)
