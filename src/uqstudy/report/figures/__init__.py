"""The report's figures. A function's name is its file's, and its docstring is its caption."""

import shutil
import warnings
from functools import partial
from inspect import cleandoc
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg

from uqstudy.evaluation.results import Results
from uqstudy.files.fingerprint import code_fingerprint
from uqstudy.files.writing import atomic_write
from uqstudy.report.document import Picture
from uqstudy.report.figures import calibration, comparison, decisions, novelty, one_input, style
from uqstudy.report.figures.inputs import FigureSpec
from uqstudy.runtime.processes import in_parallel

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


def draw_figures(results: Results, folder: Path, cache: Path) -> dict[str, Picture]:
    """Takes from `cache` the figures whose numbers and code are unchanged, and draws the others."""
    wanted = FOR_ALL + (FOR_REAL_TARGETS if results.real else FOR_CLASSES)
    wanted += FOR_ONE_INPUT if results.data.points else []
    wanted += [novelty.gallery] if results.gallery and not results.data.of_text else []
    wanted += [decisions.threshold] if results.decisions and results.decisions.by_threshold else []
    wanted += [decisions.over_time] if results.timeline else []
    code = code_fingerprint("plot")
    files = {spec: cache / f"{spec.name}-{code}-{spec.fingerprint(results)}.png" for spec in wanted}
    for old in set(cache.glob("*.png")) - set(files.values()):
        old.unlink()
    changed = [spec for spec, file in files.items() if not file.exists()]
    in_parallel([partial(_draw, spec, results, files[spec]) for spec in changed])
    print(f"Drew {len(changed)} of {len(files)} figures.")
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {}
    for spec, file in files.items():
        path = shutil.copyfile(file, folder / f"{spec.name}.png")
        title, _, caption = cleandoc(spec.draw.__doc__ or "").partition(".\n\n")
        pictures[spec.name] = Picture(path, title, " ".join(caption.split()))
    return pictures


def _draw(spec: FigureSpec, results: Results, file: Path) -> None:
    with (
        matplotlib.rc_context(style.SETTINGS),
        warnings.catch_warnings(),
        atomic_write(file) as draft,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # `savefig` would draw it twice.
        FigureCanvasAgg(spec.figure(results)).print_png(draft, metadata={"Software": None})
