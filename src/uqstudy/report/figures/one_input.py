"""Figures of a real target along a table's only input."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from uqstudy.evaluation.findings import Findings, Portrait
from uqstudy.report.figures import style


def density(findings: Findings) -> Figure:
    """Predictive density.

    Each column is shaded against its own peak; dots are training rows.
    """
    figure, panels = style.panel_for_each(findings, 2.7)
    for axes, portrait, colour in _over_the_data(figure, panels, findings):
        values = np.array(portrait.density)
        shades = LinearSegmentedColormap.from_list("", ["white", colour])
        relative = values / np.maximum(values.max(0), 1e-300)
        axes.pcolormesh(portrait.x, portrait.y, relative, cmap=shades, shading="gouraud")
    return figure


def bands(findings: Findings) -> Figure:
    """Aleatoric and epistemic bands.

    The mean ± 2 sd: aleatoric in grey, epistemic in colour.
    """
    figure, panels = style.panel_for_each(findings, 2.7)
    for axes, portrait, colour in _over_the_data(figure, panels, findings):
        mean = np.array(portrait.mean)
        for sd, shade in ((portrait.aleatoric_sd, "#bbbbbb"), (portrait.epistemic_sd, colour)):
            if sd is not None:
                reach = 2 * np.array(sd)
                axes.fill_between(
                    portrait.x, mean - reach, mean + reach, color=shade, alpha=0.5, lw=0
                )
        axes.plot(portrait.x, mean, color=colour, linewidth=1.2)
    return figure


def _over_the_data(
    figure: Figure, panels: list[Axes], findings: Findings
) -> Iterator[tuple[Axes, Portrait, str]]:
    points = findings.data.points
    style.label_panels(figure, findings.data.inputs[0], findings.data.target)
    for axes, (_, method, look) in zip(panels, style.methods(findings), strict=True):
        portrait = method.portrait
        assert portrait and points
        axes.scatter(points.x, points.y, 2, "black", alpha=0.35, linewidths=0, zorder=3)
        axes.set(xlim=(portrait.x[0], portrait.x[-1]), ylim=(portrait.y[0], portrait.y[-1]))
        axes.grid(False)
        yield axes, portrait, look["color"]
