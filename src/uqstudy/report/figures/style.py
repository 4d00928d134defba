"""One look for all figures, and one colour for each method."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from uqstudy.evaluation.results import MethodResults, Scoreboard
from uqstudy.options import BLEND
from uqstudy.tasks.statistics import Estimate

# For colour-blind readers: a grey for the base, Okabe and Ito's hues, and four of Paul Tol's.
COLOURS = [
    *("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
]
MARKERS = "osD^vPX<>ph8d"
WIDTH = 10.5
GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1, "zorder": 0}
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a column may be called $1$
    "figure.dpi": 130,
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
LineStyle = dict[str, Any]


def methods(results: Scoreboard) -> Iterator[tuple[str, MethodResults, LineStyle]]:
    for place, (key, method) in enumerate(results.methods.items()):
        line_style = {
            "color": COLOURS[place % len(COLOURS)],
            "marker": MARKERS[place % len(MARKERS)],
        }
        yield key, method, {"color": "black", "marker": "*"} if method.kind == BLEND else line_style


def side_by_side(count: int, height: float = 3.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **sharing)[0])


def panel_for_each(keys: Collection[str], height: float = 2.3) -> tuple[Figure, list[Axes]]:
    """Panels on shared axes, titled with the keys."""
    count = len(keys)
    rows = math.ceil(count / 4)
    figure = Figure((WIDTH, 0.5 + height * rows), layout="constrained")
    grid = figure.subplots(
        rows, max(2, math.ceil(count / rows)), squeeze=False, sharex=True, sharey=True
    )
    for axes in grid.flat[count:]:
        axes.remove()
    for axes, key in zip(grid.flat, keys, strict=False):
        axes.set_title(key)
        axes.tick_params(labelbottom=True)
    return figure, list(grid.flat[:count])


def label_panels(figure: Figure, x: str, y: str) -> Figure:
    figure.supxlabel(shortened(x), fontsize=10)
    figure.supylabel(shortened(y), fontsize=10)
    return figure


def with_legend(figure: Figure, results: Scoreboard) -> Figure:
    handles = [Line2D([], [], label=key, **line_style) for key, _, line_style in methods(results)]
    rows = math.ceil(len(handles) / min(7, 110 // (max(map(len, results.methods)) + 1)))
    columns = math.ceil(len(handles) / rows)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, columnspacing=1.2)
    figure.set_figheight(figure.get_figheight() + 0.25 * rows)
    return figure


def draw_lines(axes: Axes, results: Scoreboard, name: str, **options: Any) -> None:
    for _, method, line_style in methods(results):
        axes.plot(method.lines[name].x, method.lines[name].y, **line_style, **options)


def name_rows(axes: Axes, results: Scoreboard) -> None:
    """For a figure with a row for each method, the first at the top."""
    axes.set_yticks(range(len(results.methods)), list(results.methods))
    axes.set_ylim(len(results.methods) - 0.5, -0.5)


def use_log_scale(axis: Any) -> None:
    """Sets a log scale with plain tick labels, because matplotlib's math text is off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_data_interval()
    narrow = low > 0 and high / low < 50
    if narrow and high / low < 3:  # or there might be no tick at all
        axis.axes.set(**{f"{axis.axis_name}lim": (low / 1.7, high * 1.7)})
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def shortened(text: str) -> str:
    return text if len(text) <= 70 else text[:69] + "…"


def draw_periods(
    axes: Axes, estimates: list[tuple[str, Estimate]], floor: float | None = None
) -> None:
    """Draws each period's interval, in another colour if it lies below the dashed `floor`."""
    for place, (_, own) in enumerate(estimates):
        ends = [own.value if end is None else end for end in (own.low, own.high)]
        colour = COLOURS[2 if floor and ends[1] < floor else 1]
        axes.plot([place] * 2, ends, color=colour)
        axes.plot(place, own.value, "o", color=colour)
    starts = [label.partition(" to ")[0] for label, _ in estimates]
    axes.set_xticks(range(len(starts)), starts, rotation=40, ha="right")
    if floor:
        axes.axhline(floor, **GUIDE)
