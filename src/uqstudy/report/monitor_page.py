"""Writes `monitor.html` and `monitor.json`."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from uqstudy.files.export_folder import check_outside_exports
from uqstudy.files.storage import versioned_bytes
from uqstudy.files.writing import check_overwritable, starts_like, write_together
from uqstudy.report.document import Block, Heading, Paragraph, Picture, Table, page_start, to_html
from uqstudy.report.figures import style
from uqstudy.report.tables import UNDEFINED, with_interval
from uqstudy.shipping.findings import (
    MATERIAL_PSI,
    MIN_LABELLED,
    Breakdown,
    LabelledSlice,
    MonitorFindings,
)
from uqstudy.tasks.metrics import METRICS

ALERTS_SHOWN = 6

PAGE, SUMMARY = "monitor.html", "monitor.json"
# How the files of an earlier run start, which only may be overwritten.
STARTS = {
    PAGE: page_start("Alert: |All is well|No alert on "),
    SUMMARY: r'\{\s*"format_version": \d+,\s*"alert"',
}
COLUMNS_LISTED, COLUMNS_DRAWN = 50, 6
Draw = Callable[[Figure, str, str], Picture]


def check_findings_folder(folder: Path) -> None:
    check_outside_exports(folder)
    check_overwritable(folder, STARTS, lambda file: starts_like(file, STARTS[file.name]))


def write_findings(found: MonitorFindings, folder: Path) -> None:
    """Replaces both files or, if anything fails, neither."""
    with (
        TemporaryDirectory() as scratch,
        matplotlib.rc_context(style.SETTINGS),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")

        def draw(figure: Figure, title: str, caption: str) -> Picture:
            figure.savefig(path := Path(scratch, f"{title}.png"), dpi=130)
            return Picture(path, title, caption)

        page = to_html([*_opening(found), *_with_labels(found, draw), *_inputs(found, draw)])
    write_together(folder, {PAGE: page.encode(), SUMMARY: versioned_bytes(found.model_dump())})


def verdict(found: MonitorFindings) -> str:
    if found.alert:
        return f"Alert: {len(found.alerts)} of {len(found.checks)} checks failed on {found.file}"
    if not found.labelled or found.labelled.rows < MIN_LABELLED:
        return f"No alert on {found.file}, which has too few labels to check coverage and error"
    return f"All is well: no check failed on {found.file}"


def _opening(found: MonitorFindings) -> list[Block]:
    if found.task == "classification":
        expected = f"an accuracy of {1 - found.expected_error:.1%}"
    else:
        expected = f"an RMSE of {METRICS['rmse'].written(found.expected_error)}"
    accepted = f" and {found.accepted_share:.1%} are accepted" if found.max_error else ""
    more = len(found.alerts) - ALERTS_SHOWN
    summary = (
        f"The export of {found.method} scored {found.rows:,} rows. Of those, "
        f"{found.unfamiliar_share:.1%} are unfamiliar{accepted}. "
        f"It expects {expected}, which holds only if the rows are like its training rows."
    )
    remedy = (
        "If the data is wrong, correct it at its source. If the world has changed, "
        "`uqstudy recalibrate` restores the coverage from labelled rows, and only a new study "
        "restores the accuracy."
    )
    return [
        Heading(verdict(found), 1),
        *(Paragraph(text, "warning") for text in found.alerts[:ALERTS_SHOWN]),
        *([Paragraph(f"{more} more checks failed. monitor.json lists them all.")] * (more > 0)),
        Paragraph(summary, "lead"),
        *([Paragraph(remedy)] if found.alert else []),
        *(Paragraph(text, "note") for text in found.notes),
    ]


def _with_labels(found: MonitorFindings, draw: Draw) -> list[Block]:
    if found.labelled is None:
        return []
    promise = f"The export promised {100 * found.promised_coverage:g}% coverage."
    if found.max_error is not None:
        promise += f" Its limit on the error of accepted rows is {found.max_error:g}."
    if found.test_nll is not None:
        promise += f" Its NLL was {found.test_nll:.3f} when it was made."
    blocks: list[Block] = [Heading("Against the true targets"), Paragraph(promise)]
    blocks.append(_slices_table("Rows", [found.labelled], found))
    for own in found.breakdowns:
        blocks.append(Heading("Over time" if own.kind == "day" else f"By {own.column}", 3))
        if own.kind == "day":
            caption = "Bars are 95% intervals, and the dashed line is the promise."
            blocks.append(
                draw(_over_time(own, found.promised_coverage), "Coverage over time", caption)
            )
        blocks.append(_slices_table(own.column, own.slices, found))
    return blocks


def _slices_table(title: str, slices: list[LabelledSlice], found: MonitorFindings) -> Table:
    name, error = ("accuracy", "Error rate") if found.task == "classification" else ("rmse", "RMSE")
    rows = [
        [
            own.label,
            f"{own.rows:,}",
            _number(own.nll, ".3f"),
            METRICS[name].written(own.error),
            with_interval("coverage", own.coverage),
            _number(own.accepted_error, ".3f"),
        ]
        for own in slices
    ]
    return Table([title, "Labelled rows", "NLL", error, "Coverage", "Error when accepted"], rows)


def _inputs(found: MonitorFindings, draw: Draw) -> list[Block]:
    if not found.columns:
        return []
    shown = found.columns[:COLUMNS_LISTED]
    rows = [
        [
            own.name,
            f"{own.size:.3f}",
            _number(own.mean_shift, "+.2f"),
            *(f"{share:.1%}" for share in (own.empty, own.unseen, own.far_off)),
        ]
        for own in shown
    ]
    header = ["Column", "PSI", "Mean, in training sds", "Empty", "Rare or unseen", "Far off"]
    note = (
        f"The most changed columns first, up to {COLUMNS_LISTED}. PSI is the population stability "
        f"index. A column alerts, in bold, if that is at least {MATERIAL_PSI} and more than chance "
        "would give. A date that is merely later does not count."
    )
    bold = frozenset((row, 0) for row, own in enumerate(shown) if own.alert)
    blocks: list[Block] = [
        Heading("Drift in the inputs"),
        Table(header, rows, bold),
        Paragraph(note, "note"),
    ]
    caption = "Shares of the rows that the export saw (grey) and of this file (colour)."
    return [*blocks, draw(_histograms(found), "The most changed columns", caption)]


def _histograms(found: MonitorFindings) -> Figure:
    columns = found.columns[:COLUMNS_DRAWN]
    lines = math.ceil(len(columns) / 3)
    figure = Figure((style.WIDTH, 3.4 * lines), layout="constrained")
    for place, own in enumerate(columns, 1):
        axes, bins = figure.add_subplot(lines, 3, place), np.arange(len(own.labels))
        axes.barh(bins - 0.2, own.before, 0.4, color="#bbbbbb")
        axes.barh(bins + 0.2, own.now, 0.4, color=style.COLOURS[2 if own.alert else 1])
        axes.set_yticks(bins, [label[:22] for label in own.labels], fontsize=8)
        axes.set(title=own.name[:35], ylim=(len(bins) - 0.4, -0.6))
    return figure


def _over_time(breakdown: Breakdown, promised: float) -> Figure:
    figure, (axes,) = style.side_by_side(1, 3.2)
    style.draw_periods(axes, [(own.label, own.coverage) for own in breakdown.slices], promised)
    axes.set_ylabel("Coverage")
    return figure


def _number(value: float | None, spec: str) -> str:
    return UNDEFINED if value is None else format(value, spec)
