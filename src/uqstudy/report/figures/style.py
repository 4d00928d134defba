"""One look for all figures, and one colour for each method."""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from uqstudy.evaluation.findings import Findings, MethodFindings

# For colour-blind readers: a grey for the base, Okabe and Ito's hues, and a wine red for yellow.
COLOURS = ["#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255"]
MARKERS = "osD^vPX*p"
WIDTH = 10.5
GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1, "zorder": 0}
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a column may be called $1$
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.markersize": 5,
    "legend.frameon": False,
}
Look = dict[str, Any]


def methods(findings: Findings) -> Iterator[tuple[str, MethodFindings, Look]]:
    for place, (key, method) in enumerate(findings.methods.items()):
        look = {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}
        yield key, method, look


def side_by_side(count: int, height: float = 3.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **sharing)[0])


def panel_for_each(findings: Findings, height: float = 2.3) -> tuple[Figure, list[Axes]]:
    """Panels on shared axes, titled with the methods."""
    count = len(findings.methods)
    rows = math.ceil(count / 4)
    figure = Figure((WIDTH, 0.5 + height * rows), layout="constrained")
    grid = figure.subplots(
        rows, max(2, math.ceil(count / rows)), squeeze=False, sharex=True, sharey=True
    )
    for axes in grid.flat[count:]:
        axes.remove()
    for axes, key in zip(grid.flat, findings.methods, strict=False):
        axes.set_title(key)
        axes.tick_params(labelbottom=True)
    return figure, list(grid.flat[:count])


def label_panels(figure: Figure, x: str, y: str) -> Figure:
    figure.supxlabel(shortened(x), fontsize=10)
    figure.supylabel(shortened(y), fontsize=10)
    return figure


def with_legend(figure: Figure, findings: Findings) -> Figure:
    handles = [Line2D([], [], label=key, **look) for key, _, look in methods(findings)]
    rows = math.ceil(len(handles) / min(7, 110 // (max(map(len, findings.methods)) + 1)))
    columns = math.ceil(len(handles) / rows)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, columnspacing=1.2)
    figure.set_figheight(figure.get_figheight() + 0.25 * rows)
    return figure


def draw_lines(axes: Axes, findings: Findings, name: str, **options: Any) -> None:
    for _, method, look in methods(findings):
        axes.plot(method.lines[name].x, method.lines[name].y, **look, **options)


def name_rows(axes: Axes, findings: Findings) -> None:
    """For a figure with a row for each method, the first at the top."""
    axes.set_yticks(range(len(findings.methods)), list(findings.methods))
    axes.set_ylim(len(findings.methods) - 0.5, -0.5)


def use_log_scale(axis: Any) -> None:
    """With plain labels, because mathematical text is off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_data_interval()
    narrow = low > 0 and high / low < 50
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def shortened(text: str) -> str:
    return text if len(text) <= 70 else text[:69] + "…"
