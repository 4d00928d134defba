"""The report's figures. A function's name is its file's, and its docstring is its caption."""

import warnings
from inspect import cleandoc
from pathlib import Path

import matplotlib

from uqstudy.evaluation.results import Results
from uqstudy.report.document import Picture
from uqstudy.report.figures import calibration, comparison, decisions, novelty, one_input, style

FOR_ALL = [
    comparison.quality_cost,
    comparison.by_method,
    comparison.members,
    comparison.learning,
    calibration.risk_coverage,
    novelty.unfamiliar,
    novelty.shift,
]
FOR_CLASSES = [calibration.reliability]
FOR_REAL_TARGETS = [calibration.pit, calibration.coverage, calibration.spread]
FOR_ONE_INPUT = [one_input.density, one_input.bands]


def draw_figures(results: Results, folder: Path) -> dict[str, Picture]:
    wanted = FOR_ALL + (FOR_REAL_TARGETS if results.real else FOR_CLASSES)
    wanted += FOR_ONE_INPUT if results.data.points else []
    wanted += [novelty.gallery] if results.gallery and not results.data.of_text else []
    wanted += [decisions.threshold] if results.decisions and results.decisions.by_threshold else []
    wanted += [decisions.over_time] if results.timeline else []
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {}
    with matplotlib.rc_context(style.SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for draw in wanted:
            path = folder / f"{draw.__name__}.png"
            draw(results).savefig(path, dpi=130, metadata={"Software": None})
            title, _, caption = cleandoc(draw.__doc__ or "").partition(".\n\n")
            pictures[draw.__name__] = Picture(path, title, " ".join(caption.split()))
    return pictures
