"""Writes `sweep.html`, `sweep.png` and `sweep.csv`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from uqstudy.evaluation.ranking import validation_differences
from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.evaluation.verdicts import Ranking
from uqstudy.files.csv_writer import csv_bytes
from uqstudy.files.writing import write_together
from uqstudy.options import BASE
from uqstudy.report.document import Block, Heading, Paragraph, Table, note, page_start, to_html
from uqstudy.report.figures import style
from uqstudy.report.folders import check_page_folder
from uqstudy.report.tables import estimate
from uqstudy.tasks.metrics import METRICS, count

SWEEP_PAGE = "sweep.html"
FIGURE = "sweep.png"
TABLE = "sweep.csv"
STARTS = {SWEEP_PAGE: page_start("Sweep of "), TABLE: "value,method,validation_loss,"}
LOSS = "validation_loss"
COSTS = ("train_seconds", "predict_cost")


class SweepPoint(NamedTuple):
    """The results at one value of the setting."""

    value: str
    results: Results


def swept_methods(key: str, results: Results) -> list[str]:
    """The methods that the setting changes. The base is there for a method's only to compare."""
    return [
        method for method in results.methods if method != BASE or not key.startswith("methods.")
    ]


def check_sweep_folder(folder: Path) -> None:
    check_page_folder(folder, SWEEP_PAGE, FIGURE, STARTS)


class SweepRow(NamedTuple):
    """One method at one value."""

    value: str  # empty for a base that the setting does not change
    method: str
    results: MethodResults

    def __str__(self) -> str:
        return f"{self.method} at {self.value}" if self.value else self.method


def write_sweep(key: str, points: Sequence[SweepPoint], folder: Path) -> tuple[str, str]:
    """Returns the page, and its answer and table as plain text."""
    first = points[0].results
    rows = _rows(key, points)
    losses = {str(row): row.results.validation_losses for row in rows}
    ranking = validation_differences(losses, first.settings.margin).ranking(list(losses))
    shown = [LOSS, first.terms.loss, first.terms.quality, *COSTS]
    loss, *others = (METRICS[name].label for name in shown)
    header = [key.rpartition(".")[2], "Method", loss, f"Against {rows[0]}", *others]
    cells = [_cells(row, ranking, shown[1:]) for row in rows]
    title = "Quality against the setting and its cost"
    caption = f"Lower and further left is better. Bars are intervals against {rows[0]}."
    picture = style.picture(lambda: _figure(key, points, ranking), title, caption)
    answer = _answer(rows, ranking)
    blocks: list[Block] = [
        Heading(f"Sweep of {key} on {first.data.description}", 1),
        Paragraph(answer, "lead"),
        picture,
        Table(header, cells, shown),
        note(
            f"Choose by the validation loss, which is {first.terms.loss_explained}. Its "
            "differences are paired, and their intervals hold together with 95% confidence. The "
            "next two columns are on test rows. Where smaller ensembles are read off the largest, "
            "their training time is their share of its time."
        ),
    ]
    files = {SWEEP_PAGE: (page := to_html(blocks)).encode(), FIGURE: picture.wide}
    write_together(folder, files | {TABLE: csv_bytes(_columns(rows, ranking))})
    return page, f"{tabulate(cells, header, disable_numparse=True)}\n\n{answer}"


def _rows(key: str, points: Sequence[SweepPoint]) -> list[SweepRow]:
    """The table's rows. The first is a base, which the others are compared with."""
    rows = [
        SweepRow(point.value, method, point.results.methods[method])
        for point in points
        for method in swept_methods(key, point.results)
    ]
    return (
        rows
        if rows[0].method == BASE
        else [SweepRow("", BASE, points[0].results.methods[BASE]), *rows]
    )


def _cells(row: SweepRow, ranking: Ranking, metrics: list[str]) -> list[str]:
    alone = row.results.members == 1 and row.results.network and row.method != BASE
    gap = ranking.from_base.get(str(row))
    return [
        f"{row.value} (no ensemble)" if alone else row.value,
        row.method,
        estimate(row.results, LOSS, False),
        ranking.written(gap) if gap else "",
        *(estimate(row.results, name, name not in COSTS) for name in metrics),
    ]


def _answer(rows: list[SweepRow], ranking: Ranking) -> str:
    """Reads the intervals, so that noise is not taken for a trend."""
    by_name = {str(row): row for row in rows}
    lowest = estimate(by_name[ranking.best].results, LOSS, False)
    best = f"The validation loss is lowest for {ranking.best}: {lowest}."
    verdicts = {name: gap.verdict for name, gap in ranking.from_best.items()}
    if "worse" not in verdicts.values():
        best += " No other row is clearly worse, so the gaps are noise or too small to matter."

    def cost(name: str) -> float:
        return by_name[name].results.mean("predict_cost") or math.inf

    close = [ranking.best, *(name for name, verdict in verdicts.items() if verdict != "worse")]
    if (cheapest := min(close, key=cost)) == ranking.best:
        return f"{best} Nothing cheaper to predict with comes close."
    name = f"{cheapest} ({verdicts[cheapest]})"
    return f"{best} The cheapest to predict with that is not clearly worse is {name}."


def _columns(rows: list[SweepRow], ranking: Ranking) -> dict[str, list[Any]]:
    records = []
    for row in rows:
        if row.value:
            record = {"value": row.value, "method": row.method, LOSS: None} | row.results.means
            if gap := ranking.from_base.get(str(row)):
                low, high = gap.ends or (None, None)
                record |= {"difference": gap.mean, "low": low, "high": high, "verdict": gap.verdict}
            records.append(record)
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _figure(key: str, points: Sequence[SweepPoint], ranking: Ranking) -> Figure:
    figure, panels = style.side_by_side(3, sharey=True)
    all_methods = {
        name: method for point in points for name, method in point.results.methods.items()
    }
    board = points[0].results.model_copy(update={"methods": all_methods})
    swept = swept_methods(key, board)
    for name, method, line_style in style.methods(board):
        if name not in swept:
            for axes in panels:
                axes.axhline(method.means[LOSS], color=line_style["color"], linestyle="--")
            continue
        means = [p.results.methods[name].means if name in p.results.methods else {} for p in points]
        losses = np.array([of_value.get(LOSS, math.nan) for of_value in means])
        gaps = (ranking.from_base.get(str(SweepRow(point.value, name, method))) for point in points)
        margins = np.array([(gap and gap.margin) or 0 for gap in gaps])
        costs = ([of_value.get(cost, math.nan) for of_value in means] for cost in COSTS)
        for axes, places in zip(panels, [range(len(points)), *costs], strict=True):
            axes.plot(places, losses, **line_style)
            axes.vlines(places, losses - margins, losses + margins, line_style["color"], alpha=0.5)
            labelled = len(swept) == 1 and axes is not panels[0]
            for point, x, y in zip(points, places, losses, strict=True) if labelled else ():
                axes.annotate(point.value[:20], (x, y), (4, 4), textcoords="offset points")
    panels[0].set_xticks(range(len(points)), [point.value[:20] for point in points])
    panels[0].set(xlabel=style.shortened(key), ylabel=METRICS[LOSS].label)
    for axes, cost in zip(panels[1:], COSTS, strict=True):
        axes.set_xlabel(METRICS[cost].label)
        if len(swept) > 1:
            style.use_log_scale(axes.xaxis)
    if len(swept) > 1:
        style.keep_outliers_at_the_edge(panels, "y")
    panels[2].xaxis.set_major_formatter(lambda value, _: count(max(0, value)))
    return style.with_legend(figure, board)
