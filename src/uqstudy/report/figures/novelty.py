"""Figures of inputs unlike the training rows."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uqstudy.evaluation.findings import Findings
from uqstudy.report.figures import style
from uqstudy.report.numbers import LABELS

DECADES_SHOWN = 8


def unfamiliar(findings: Findings) -> Figure:
    """Uncertainty on familiar and unfamiliar rows.

    The median, the middle half, and 5% to 95%.
    """
    figure, (axes,) = style.side_by_side(1, 1.3 + 0.45 * len(findings.methods))
    top = max(max(method.lines["unfamiliar"].y, default=0) for method in findings.methods.values())
    floor = (top or 1) * 10.0**-DECADES_SHOWN
    for row, (_, method, look) in enumerate(style.methods(findings)):
        for name, place, face in (
            ("familiar", row - 0.17, "white"),
            ("unfamiliar", row + 0.17, None),
        ):
            levels, colour = np.maximum(method.lines[name].y, floor), look["color"]
            axes.plot(levels[[0, -1]], [place] * 2, color=colour, linewidth=1)
            axes.plot(
                levels[[1, -2]], [place] * 2, color=colour, linewidth=4, solid_capstyle="butt"
            )
            axes.plot(levels[2], place, "o", color=colour, markerfacecolor=face, markersize=8)
    style.use_log_scale(axes.xaxis)
    style.name_rows(axes, findings)
    units = "variance" if findings.real else "nats"
    axes.set_xlabel(f"Epistemic uncertainty, or a single network's whole uncertainty ({units})")
    handles = [
        Line2D([], [], marker="o", color="#555555", markerfacecolor=face, label=name)
        for name, face in (("test rows", "white"), ("unfamiliar rows", None))
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure


def shift(findings: Findings) -> Figure:
    """Quality under growing shift.

    The targets stay while the inputs get noisier.
    """
    figure, panels = style.side_by_side(2)
    for axes, name in zip(panels, ("rmse" if findings.real else "accuracy", "nll"), strict=True):
        style.draw_lines(axes, findings, f"shift_{name}")
        axes.set(xlabel="Noise, in standard deviations", ylabel=LABELS[name])
    if panels[1].dataLim.y1 > 30 + panels[1].dataLim.y0:
        panels[1].set_yscale("symlog", linthresh=10)
        panels[1].yaxis.set_major_formatter("{x:g}")
    return style.with_legend(figure, findings)
