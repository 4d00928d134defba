"""The picture of the report's first screen."""

from matplotlib.figure import Figure

from uqstudy.evaluation.results import Results
from uqstudy.report.figures import style
from uqstudy.tasks.metrics import CALIBRATED, METRICS


def summary(results: Results) -> Figure:
    """The export.

    The export beside a guess that ignores the inputs, and its coverage beside the promised one.
    """
    assert results.shipped
    metric, measured = METRICS[results.terms.plainest], results.coverages[0].share
    quality = {
        "Export": results.shipped.means[metric.name + CALIBRATED],
        "Guessing": results.data.guessing_quality,
    }
    coverage = {"Measured": measured.value, "Promised": results.settings.coverage}
    figure, (top, bottom) = style.grid(2, 1, 1.6)
    percent = "{:.1%}".format
    for axes, values, written in (
        (top, quality, percent if metric.form == "share" else metric.written),
        (bottom, coverage, percent),
    ):
        bars = axes.barh(list(values), list(values.values()), 0.65, color=["#0072B2", "#bbbbbb"])
        axes.bar_label(bars, list(map(written, values.values())), padding=4)
        axes.set(xticks=[], xlim=(0, 1.3 * max(values.values()) or 1), ylim=(1.5, -0.5))
        axes.spines["bottom"].set_visible(False)
        axes.grid(False)
    top.set_title(f"{metric.label}, {metric.better} is better", loc="left")
    bottom.set_title("Coverage", loc="left")
    return figure
