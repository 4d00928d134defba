"""Figures of a real target along a table's only input."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from uqstudy.evaluation.results import PredictionCurve, Scoreboard
from uqstudy.report.figures import style


def density(results: Scoreboard) -> Figure:
    """Predictive density.

    Each column is shaded against its own peak; dots are training rows.
    """
    figure, panels = style.panel_for_each(results.methods, 2.7)
    for axes, prediction_curve, colour in _over_the_data(figure, panels, results):
        values = np.array(prediction_curve.density)
        shades = LinearSegmentedColormap.from_list("", ["white", colour])
        relative = values / np.maximum(values.max(0), 1e-300)
        axes.pcolormesh(
            prediction_curve.x, prediction_curve.y, relative, cmap=shades, shading="gouraud"
        )
    return figure


def bands(results: Scoreboard) -> Figure:
    """Aleatoric and epistemic bands.

    The mean ± 2 sd: aleatoric in grey, epistemic in colour.
    """
    figure, panels = style.panel_for_each(results.methods, 2.7)
    for axes, prediction_curve, colour in _over_the_data(figure, panels, results):
        mean = np.array(prediction_curve.mean)
        for sd, shade in (
            (prediction_curve.aleatoric_sd, "#bbbbbb"),
            (prediction_curve.epistemic_sd, colour),
        ):
            if sd is not None:
                reach = 2 * np.array(sd)
                axes.fill_between(
                    prediction_curve.x, mean - reach, mean + reach, color=shade, alpha=0.5, lw=0
                )
        axes.plot(prediction_curve.x, mean, color=colour, linewidth=1.2)
    return figure


def _over_the_data(
    figure: Figure, panels: list[Axes], results: Scoreboard
) -> Iterator[tuple[Axes, PredictionCurve, str]]:
    points = results.data.points
    style.label_panels(figure, results.data.inputs[0], results.data.target)
    for axes, (_, method, line_style) in zip(panels, style.methods(results), strict=True):
        prediction_curve = method.prediction_curve
        assert prediction_curve and points
        axes.scatter(points.x, points.y, 2, "black", alpha=0.35, linewidths=0, zorder=3)
        axes.set(
            xlim=(prediction_curve.x[0], prediction_curve.x[-1]),
            ylim=(prediction_curve.y[0], prediction_curve.y[-1]),
        )
        axes.grid(False)
        yield axes, prediction_curve, line_style["color"]
