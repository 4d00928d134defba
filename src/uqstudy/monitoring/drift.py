"""Compares each column of a new file with what the export saw."""

import math
from typing import Any

import numpy as np
from scipy import stats

from uqstudy.data.tables.columns import AnyColumn, NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.monitoring.findings import Check, ColumnDrift
from uqstudy.monitoring.totals import Totals

MATERIAL_PSI = 0.1  # a Gaussian that moves by half a standard deviation has about 0.24
MATERIAL_SHIFT, MATERIAL_SHARE = 0.3, 0.1  # for an export without histograms
ASSUMED_TRAINING_ROWS = 200  # likewise
LEAST_EXPECTED = 2  # rows in a bin, below which it is pooled for the chi-squared test


def column_drift(totals: Totals) -> list[tuple[ColumnDrift, Check]]:
    """Returns the most changed columns first. A later date is no drift, so only its gaps count."""
    schema, metadata, rows = totals.schema, totals.export.metadata, int(totals.overall["rows"])
    found = []
    for column, usual in zip(
        schema.columns if isinstance(schema, Schema) else [], metadata.unusual_shares, strict=True
    ):
        cells = totals.cells[column.name]
        present = rows - cells["empty"]
        drift = ColumnDrift(
            name=column.name,
            size=None,
            mean_shift=float(cells["sum"] / present)
            if column.role == "number" and present
            else None,
            empty=float(cells["empty"] / rows),
            far_off=float(cells["far_off"] / rows),
            unseen=float(cells["rare"] / rows),
        )
        if metadata.profile:
            histogram = metadata.profile.histograms[column.name]
            found.append(
                _by_histogram(
                    drift,
                    histogram.labels(column),
                    np.array(histogram.counts),
                    totals.histograms[column.name],
                )
            )
        else:
            found.append((drift, _by_mean(drift, column, usual, rows)))
    return sorted(found, key=lambda pair: -(pair[0].size or abs(pair[0].mean_shift or 0)))


def stability_index(before: Any, now: Any) -> float:
    """The population stability index: the sum of (q - p) ln(q / p) over the bins' shares.

    Each share gets a floor of 0.1%, so that a bin without rows does not make it infinite.
    """
    p, q = (np.maximum(counts / counts.sum(), 1e-3) for counts in (before, now))
    return float(((q - p) * np.log(q / p)).sum())


def _by_histogram(
    drift: ColumnDrift, labels: list[str], before: Any, now: Any
) -> tuple[ColumnDrift, Check]:
    size, used, counts = stability_index(before, now), before + now > 0, np.stack([before, now])
    small = counts.sum(0) * counts.sum(1).min() / counts.sum() < LEAST_EXPECTED
    pooled = np.column_stack([counts[:, ~small], counts[:, small].sum(1)])
    pooled = pooled[:, pooled.any(0)]
    p_value = stats.chi2_contingency(pooled).pvalue if pooled.shape[1] > 1 else 1.0
    shares = counts / counts.sum(1, keepdims=True)
    grown = int((shares[1] - shares[0]).argmax())
    text = (
        f"'{drift.name}' has drifted (PSI {size:.2f}). The values '{labels[grown]}' make up "
        f"{shares[1, grown]:.0%} of the rows, against {shares[0, grown]:.0%} before."
    )
    shown = {
        "size": size,
        "labels": [label for label, own in zip(labels, used, strict=True) if own],
        "before": shares[0, used].tolist(),
        "now": shares[1, used].tolist(),
    }
    check = Check(
        name=f"drift of {drift.name}",
        text=text,
        p_value=float(p_value),
        matters=size >= MATERIAL_PSI,
    )
    return drift.model_copy(update=shown), check


def _by_mean(drift: ColumnDrift, column: AnyColumn, usual: float, rows: int) -> Check:
    """For an export that stored only each column's mean, spread and share of unusual cells."""
    name = f"drift of {drift.name}"
    never_empty = isinstance(column, NumberColumn) and not column.flag_missing
    share = drift.unseen + drift.empty * never_empty
    if share >= usual + MATERIAL_SHARE:
        text = f"'{drift.name}' is unseen or newly empty in {share:.0%} of the rows."
        p_value = stats.binom.sf(round(share * rows) - 1, rows, usual + MATERIAL_SHARE / 2)
        return Check(name=name, text=text, p_value=float(p_value), matters=True)
    shift = drift.mean_shift or 0.0
    z = abs(shift) / math.sqrt(1 / max(1, rows * (1 - drift.empty)) + 1 / ASSUMED_TRAINING_ROWS)
    text = f"The mean of '{drift.name}' has moved by {shift:+.2f} standard deviations."
    return Check(
        name=name,
        text=text,
        p_value=float(2 * stats.norm.sf(z)),
        matters=abs(shift) >= MATERIAL_SHIFT,
    )
