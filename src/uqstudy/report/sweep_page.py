"""Writes `sweep.html`, `sweep.png` and `sweep.csv`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from tabulate import tabulate

from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.files.csv_writer import csv_bytes
from uqstudy.files.writing import write_together
from uqstudy.options import BASE
from uqstudy.report.document import Block, Heading, Paragraph, Table, note, page_start, to_html
from uqstudy.report.figures import style
from uqstudy.report.folders import check_page_folder
from uqstudy.report.tables import estimate
from uqstudy.tasks.metrics import METRICS, count

SWEEP_PAGE, FIGURE, TABLE = "sweep.html", "sweep.png", "sweep.csv"
STARTS = {SWEEP_PAGE: page_start("Sweep of "), TABLE: "value,method,validation_loss,"}
LOSS, COSTS = "validation_loss", ("train_seconds", "predict_cost")


class SweepPoint(NamedTuple):
    value: str
    results: Results


def swept_methods(key: str, results: Results) -> list[str]:
    """In a sweep of one method's setting, the base is only there to compare with."""
    return [own for own in results.methods if own != BASE or not key.startswith("methods.")]


def check_sweep_folder(folder: Path) -> None:
    check_page_folder(folder, SWEEP_PAGE, FIGURE, STARTS)


def write_sweep(key: str, points: Sequence[SweepPoint], folder: Path) -> tuple[str, str]:
    """Returns the page, and its table as plain text."""
    rows = [
        (p.value, k, p.results.methods[k]) for p in points for k in swept_methods(key, p.results)
    ]
    terms = points[0].results.terms
    shown = [LOSS, terms.loss, terms.quality, *COSTS]
    header = [key.rpartition(".")[2], "Method", *(METRICS[name].label for name in shown)]
    cells = [
        [value, method, *(estimate(own, name, name not in COSTS) for name in shown)]
        for value, method, own in rows
    ]
    value, method, best = min(rows, key=lambda row: row[2].means[LOSS])
    names = dict.fromkeys([LOSS, *(name for own in points for name in own.results.metric_names)])
    means = [{"value": value, "method": method} | own.means for value, method, own in rows]
    title = "Quality against the setting and its cost"
    picture = style.picture(
        lambda: _figure(key, points), title, "Lower and further left is better."
    )
    blocks: list[Block] = [
        Heading(f"Sweep of {key} on {points[0].results.data.description}", 1),
        Paragraph(
            f"The validation loss is lowest at {value}: {estimate(best, LOSS)} for {method}. "
            f"{_cheapest(rows, points[0].results.settings.tolerance)}",
            "lead",
        ),
        picture,
        Table(header, cells, shown),
        note(
            f"Choose by the validation loss, which is {terms.loss_explained}. The next two "
            "columns are on test rows, with 95% intervals over reruns and test rows. Where "
            "smaller ensembles are read off the largest, their training time is their share "
            "of its time."
        ),
    ]
    columns = {name: [own.get(name) for own in means] for name in ("value", "method", *names)}
    files = {SWEEP_PAGE: (page := to_html(blocks)).encode(), FIGURE: picture.wide}
    write_together(folder, files | {TABLE: csv_bytes(columns)})
    return page, tabulate(cells, header, disable_numparse=True)


def _cheapest(rows: list[tuple[str, str, MethodResults]], tolerance: float) -> str:
    best = min(rows, key=lambda row: row[2].means[LOSS])
    close = [row for row in rows if row[2].means[LOSS] <= (1 + tolerance) * best[2].means[LOSS]]
    value, method, own = min(
        close, key=lambda row: (row[2].mean("predict_cost") or math.inf, row[2].means[LOSS])
    )
    within = f"within {100 * tolerance:g}% of that"
    if own is best[2]:
        return f"Nothing that is cheaper to predict with comes {within}."
    return f"The cheapest to predict with that comes {within} is {method} at {value}."


def _figure(key: str, points: Sequence[SweepPoint]) -> Figure:
    figure, panels = style.side_by_side(3, sharey=True)
    every = {name: own for point in points for name, own in point.results.methods.items()}
    board = points[0].results.model_copy(update={"methods": every})
    swept = swept_methods(key, board)
    for method, own, line_style in style.methods(board):
        if method not in swept:
            for axes in panels:
                axes.axhline(own.means[LOSS], color=line_style["color"], linestyle="--")
            continue
        means = [
            p.results.methods[method].means if method in p.results.methods else {} for p in points
        ]
        losses = [found.get(LOSS, math.nan) for found in means]
        panels[0].plot(losses, **line_style)
        for axes, cost in zip(panels[1:], COSTS, strict=True):
            costs = [found.get(cost, math.nan) for found in means]
            axes.plot(costs, losses, **line_style)
            for point, x, y in zip(points, costs, losses, strict=True) if len(swept) == 1 else ():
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
