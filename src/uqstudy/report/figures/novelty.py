"""Figures of inputs unlike the training rows."""

from base64 import b64decode
from io import BytesIO
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from uqstudy.evaluation.findings import Findings
from uqstudy.report.figures import style
from uqstudy.report.numbers import LABELS

DECADES_SHOWN = 8
SHIFTS = {
    "noise": "Noise, in standard deviations",
    "blur": "Blur, in % of the width",
    "rotation": "Rotation, in degrees",
}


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

    The targets stay while the inputs are corrupted.
    """
    kinds, names = findings.data.shifts, ("rmse" if findings.real else "accuracy", "nll")
    if len(kinds) == 1:
        figure, panels = style.side_by_side(2)
    else:
        figure = Figure((style.WIDTH, 5.6), layout="constrained")
        panels = list(figure.subplots(2, len(kinds), sharey="row").flat)
    for axes, (name, kind) in zip(panels, product(names, kinds), strict=True):
        style.draw_lines(axes, findings, f"shift_{kind}_{name}")
        axes.set(xlabel=SHIFTS[kind], ylabel=LABELS[name])
        if name == "nll" and axes.dataLim.height > 30:
            axes.set_yscale("symlog", linthresh=10)
            axes.yaxis.set_major_formatter("{x:g}")
    return style.with_legend(figure, findings)


def gallery(findings: Findings) -> Figure:
    """Test images.

    Under each is the recommended model's answer and its calibrated confidence, then the true class
    if that differs.
    """
    figure = Figure((style.WIDTH, 6.4), layout="constrained")
    width = max(map(len, findings.gallery.values()))
    rows = figure.subfigures(len(findings.gallery), 1, squeeze=False).flat
    for row, (title, exhibits) in zip(rows, findings.gallery.items(), strict=True):
        row.suptitle(title if exhibits else f"{title}: none", x=0.005, ha="left", fontsize=11)
        for place, exhibit in enumerate(exhibits, 1):
            axes, wrong = row.add_subplot(1, width, place), exhibit.truth != exhibit.prediction
            axes.imshow(Image.open(BytesIO(b64decode(exhibit.png))).convert("RGB"))
            truth = f"is {exhibit.truth[:14]}" if wrong else " "
            axes.set_xlabel(f"{exhibit.prediction[:12]} {exhibit.confidence:.2f}\n{truth}", size=9)
            axes.set(xticks=[], yticks=[], frame_on=False)
    return figure
