"""One look for all figures, and one colour for each method."""

import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from uqstudy.evaluation.results import MethodResults, Scoreboard
from uqstudy.options import BASE, BLEND, STUDENT
from uqstudy.report.document import Picture
from uqstudy.tasks.intervals import Estimate

# For colour-blind readers: a grey for the base, Okabe and Ito's hues, and four of Paul Tol's.
COLOURS = [
    *("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
]
MARKERS = "osD^vPX<>ph8d"
# The methods that `init` writes keep their place among those on every page.
USUAL = [
    *(BASE, "full_ensemble", "sub_ensemble", "batch_ensemble", "swag", "mc_dropout"),
    *("packed_ensemble", "laplace", "linear", "forest", "boosted_trees"),
]
WIDE, NARROW = 10.5, 4.6  # inches. On a page, text of 10 points is then at least 11 pixels high
ROW_GAP = 0.07  # of a figure's height
FAR = 6  # times the other methods' spread, from which a value is drawn at the edge
GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1, "zorder": 0}
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a column may be called $1$
    "figure.dpi": 130,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "figure.labelsize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.markersize": 5,
    "legend.frameon": False,
}
LineStyle = dict[str, Any]


def png(draw: Callable[[], Figure], width: float) -> bytes:
    """Draws a figure at this width. The layouts below follow it, and stack panels on a phone."""
    settings: dict[Any, Any] = SETTINGS | {"figure.figsize": (width, width)}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # `savefig` would draw it twice.
        FigureCanvasAgg(draw()).print_png(file := BytesIO(), metadata={"Software": None})
    return file.getvalue()


def picture(draw: Callable[[], Figure], title: str, caption: str, file: str = "") -> Picture:
    return Picture(file, title, caption, png(draw, WIDE), png(draw, NARROW))


def is_narrow() -> bool:
    return bool(matplotlib.rcParams["figure.figsize"][0] == NARROW)


def methods(results: Scoreboard) -> Iterator[tuple[str, MethodResults, LineStyle]]:
    free = (n for n in itertools.count() if n >= len(USUAL) or USUAL[n] not in results.methods)
    for key, method in results.methods.items():
        if method.kind in (BLEND, STUDENT):
            yield key, method, {"color": "black", "marker": "*" if method.kind == BLEND else "x"}
            continue
        place = USUAL.index(key) if key in USUAL else next(free)
        colour = COLOURS[place % len(COLOURS)]
        marker = MARKERS[place % len(MARKERS)]
        yield key, method, {"color": colour, "marker": marker}


def blank(height: float) -> Figure:
    return Figure((NARROW if is_narrow() else WIDE, height), layout="constrained")


def grid(count: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """Panels of this height, in rows of at most so many."""
    rows = math.ceil(count / columns)
    figure = blank(height * rows)
    if rows > 1:  # or a panel's title would read as the label of the axis above it
        figure.set_layout_engine("constrained", hspace=ROW_GAP * rows / (rows - 1))
    panels = figure.subplots(rows, math.ceil(count / rows), squeeze=False, **sharing).flat
    for axes in panels[count:]:
        axes.remove()
    for axes in panels[:count]:
        axes.tick_params(labelbottom=True)
    return figure, list(panels[:count])


def side_by_side(count: int, height: float = 3.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    return grid(count, 1 if is_narrow() else count, height, **sharing)


def panel_for_each(keys: Collection[str], height: float = 2.3) -> tuple[Figure, list[Axes]]:
    """Panels on shared axes, titled with the keys."""
    figure, panels = grid(len(keys), 2 if is_narrow() else 4, height, sharex=True, sharey=True)
    figure.set_figheight(figure.get_figheight() + 0.5)
    for axes, key in zip(panels, keys, strict=True):
        axes.set_title(shortened(key, 22))
    return figure, panels


def label_panels(figure: Figure, x: str, y: str) -> Figure:
    figure.supxlabel(shortened(x))
    figure.supylabel(shortened(y))
    return figure


def with_legend(figure: Figure, results: Scoreboard) -> Figure:
    handles = [Line2D([], [], label=key, **line_style) for key, _, line_style in methods(results)]
    letters = 12 * figure.get_figwidth()  # that fit in a line
    rows = math.ceil(len(handles) / max(1, letters // (max(map(len, results.methods)) + 6)))
    columns = math.ceil(len(handles) / rows)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns, columnspacing=1.2)
    figure.set_figheight(figure.get_figheight() + 0.25 * rows)
    return figure


def keep_outliers_at_the_edge(panels: Sequence[Axes], axis: str, margin: float = 0.0) -> None:
    """Fits the shared axis to all but the lines that would flatten the rest, and labels those.

    `margin` is the usual length of an error bar.
    """
    along = "xy".index(axis)
    lines = [
        (axes, line, points)
        for axes in panels
        for line in axes.lines
        if line.get_transform() == axes.transData
        and len(points := np.ma.compress_rows(np.ma.masked_invalid(line.get_xydata())))
    ]
    if len(lines) < 3 * len(panels):
        return
    ends = np.array([[points[:, along].min(), points[:, along].max()] for *_, points in lines])
    middle = np.median(ends, 0)
    low, high = middle
    spread = max(high - low + np.median(abs(ends - middle)) + 2 * margin, 0.02 * abs(high))
    far = (ends[:, 0] < low - FAR * spread) | (ends[:, 1] > high + FAR * spread)
    if not (spread and far.any()) or far.all():
        return
    room = margin + 0.3 * spread + 0.1 * np.ptp(ends[~far])
    limits = ends[~far].min() - room, ends[~far].max() + room
    panels[0].set(**{f"{axis}lim": limits})
    for axes, line, points in itertools.compress(lines, far):
        point = points[abs(points[:, along] - middle.mean()).argmax()].copy()
        value = point[along]
        above = bool(point[along] > high)
        point[along] = limits[above]
        where: dict[str, Any] = {"ha": "center", "va": "top" if above else "bottom"}
        if axis == "x":
            where = {"ha": "right" if above else "left", "va": "center"}
        text = f"{('←→', '↓↑')[along][above]} {value:.3g}"
        box = {"color": "white", "pad": 1}
        axes.annotate(
            text, tuple(point), color=line.get_color(), bbox=box, in_layout=False, **where
        )


def draw_lines(axes: Axes, results: Scoreboard, name: str, **options: Any) -> None:
    for _, method, line_style in methods(results):
        axes.plot(method.lines[name].x, method.lines[name].y, **line_style, **options)


def name_rows(axes: Axes, results: Scoreboard) -> None:
    """For a figure with a row for each method, the first at the top."""
    axes.set_yticks(range(len(results.methods)), [shortened(k, 22) for k in results.methods])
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


def shortened(text: str, most: int = 45) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def draw_periods(
    axes: Axes, estimates: list[tuple[str, Estimate]], floor: float | None = None
) -> None:
    """Draws each period's interval, in another colour if it lies below the dashed `floor`."""
    for place, (_, estimate) in enumerate(estimates):
        ends = [estimate.value if end is None else end for end in (estimate.low, estimate.high)]
        colour = COLOURS[2 if floor and ends[1] < floor else 1]
        axes.plot([place] * 2, ends, color=colour)
        axes.plot(place, estimate.value, "o", color=colour)
    starts = [label.partition(" to ")[0] for label, _ in estimates]
    axes.set_xticks(range(len(starts)), starts, rotation=40, ha="right")
    if floor:
        axes.axhline(floor, **GUIDE)
