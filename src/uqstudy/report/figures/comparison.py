"""Figures of quality, cost and training."""

from math import nan
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uqstudy.evaluation.results import Scoreboard
from uqstudy.options import BLEND, STUDENT
from uqstudy.report.figures import style
from uqstudy.tasks.intervals import margin
from uqstudy.tasks.metrics import METRICS, count


def quality_cost(results: Scoreboard) -> Figure:
    """Quality against cost.

    Lower and further left is better. All methods share the test rows, so the bars are 95%
    intervals over reruns alone.
    """
    loss = results.terms.loss
    bars = {
        key: margin([repeat[loss] for repeat in method.repeats if loss in repeat])
        for key, method in results.methods.items()
    }
    figure, panels = style.side_by_side(3, sharey=True)
    for axes, cost in zip(panels, ("train_seconds", "latency_ms", "predict_cost"), strict=True):
        for key, method, line_style in style.methods(results):
            x, y = (method.means.get(name, nan) for name in (cost, loss))
            axes.errorbar(x, y, bars[key], markersize=8, **line_style)
        axes.set_xlabel(METRICS[cost].label)
        if axes is panels[0] or style.is_narrow():
            axes.set_ylabel(METRICS[loss].label)
        style.use_log_scale(axes.xaxis)
    panels[2].xaxis.set_major_formatter(lambda value, _: count(value))
    style.keep_outliers_at_the_edge(panels, "y", median(bar or 0 for bar in bars.values()))
    return style.with_legend(figure, results)


def by_method(results: Scoreboard) -> Figure:
    """The methods side by side.

    Bars are 95% intervals over reruns and test rows.
    """
    names = [*results.terms.side_by_side, *list(results.own_metrics)[:2], "train_seconds"]
    figure, panels = style.side_by_side(len(names), 1.0 + 0.25 * len(results.methods), sharey=True)
    for axes, name in zip(panels, names, strict=True):
        for row, (_, method, line_style) in enumerate(style.methods(results)):
            mean = method.means.get(name, nan)
            if name == "train_seconds":
                axes.barh(row, mean, 0.6, color=line_style["color"])
            else:
                axes.errorbar(mean, row, xerr=method.margins.get(name), markersize=7, **line_style)
        usual = median(method.margins.get(name, 0.0) for method in results.methods.values())
        style.keep_outliers_at_the_edge([axes], "x", usual)
        axes.set_title(style.shortened(results.label(name), 28))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    if results.data.true_nll is not None:
        panels[2].axvline(results.data.true_nll, **style.GUIDE)
    style.name_rows(panels[0], results)
    return figure


def members(results: Scoreboard) -> Figure:
    """Quality against the number of members.

    Each point mixes a method's first few members.
    """
    figure, (axes,) = style.side_by_side(1)
    for _, method, line_style in style.methods(results):
        line = method.lines["members"]
        shown = slice(-1 if method.kind in (BLEND, STUDENT) else 0, None)  # theirs are no sample
        axes.plot(line.x[shown], line.y[shown], **line_style)
    style.use_log_scale(axes.xaxis)
    axes.set(xlabel="Members, heads or draws", ylabel="Test NLL, uncalibrated")
    _mark_truth(axes, results)
    style.keep_outliers_at_the_edge([axes], "y")
    return style.with_legend(figure, results)


def learning(results: Scoreboard) -> Figure:
    """Learning curves.

    Members' mean loss on validation rows (solid) and in training (dotted). A dashed line starts a
    new phase, with new members or another optimizer. A circle marks the epoch that the median
    member kept. With training.keep calibrated, the validation loss is at the best temperature.
    """
    figure, panels = style.panel_for_each(results.networks)
    networks = (entry for entry in style.methods(results) if entry[1].network)
    for axes, (_, method, line_style) in zip(panels, networks, strict=True):
        start = 0
        for curve in method.curves:
            epochs = range(start + 1, start + 1 + len(curve.train))
            line = {"color": line_style["color"], "marker": "." if len(epochs) < 4 else ""}
            axes.plot(epochs, curve.validation, **line)
            axes.plot(epochs, curve.train, linestyle=":", **line)
            if curve.kept_epoch:
                kept = start + curve.kept_epoch, curve.validation[curve.kept_epoch - 1]
                axes.plot(*kept, "o", color="black", markerfacecolor="white", zorder=3)
            if start:
                axes.axvline(start + 0.5, **style.GUIDE)
            start += len(epochs)
    # An overfitted member's loss can dwarf all that came before it.
    firsts = [m.curves[0].train[0] for m in results.networks.values() if m.curves]
    low = panels[0].dataLim.y0
    high = panels[0].get_ylim()[1]
    if firsts and high > max(firsts) + 3:
        panels[0].set_ylim(low - 0.5, max(firsts) + 2)
    return style.label_panels(figure, "Epoch", "Loss")


def _mark_truth(axes: Axes, results: Scoreboard) -> None:
    if results.data.true_nll is not None:
        axes.axhline(results.data.true_nll, **style.GUIDE)
        place = (0.99, results.data.true_nll)
        axes.annotate(
            "true NLL", place, xycoords=("axes fraction", "data"), ha="right", va="bottom"
        )
