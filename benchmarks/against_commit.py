"""Times unedited studies beside those of an earlier commit, in one run on the same cores.

    python benchmarks/against_commit.py COMMIT [--folder FOLDER [--tables NAME ...]]

It times the default study from nothing, with nothing to do and after a change of `heads`. With the
folder of `against_catboost.py`, it also times a study of each table, from `init` to `predict`, and
scores both exports on the same rows held aside. Needs `.venv` active.
"""

import argparse
import compileall
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from against_catboost import TARGETS, ours, split
from edit_loop import HEADS, repro, seconds, set_heads
from tabulate import tabulate

ROOT = Path(__file__).parents[1]


def source_of(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def default_study(folder: Path) -> dict[str, float]:
    def run() -> float:
        return sum(repro(folder / "study").values())

    seconds("uqstudy", "init", folder / "study")
    first, idle, edits = run(), [], []
    for heads in HEADS:
        idle.append(run())
        set_heads(folder / "study", heads)
        edits.append(run())
    return {"From nothing": first, "Nothing to do": median(idle), "Other heads": median(edits)}


def with_each(sources: list[Path], measure: Callable[[Path], dict]) -> list[dict]:
    """Measures in a fresh folder, with uqstudy imported from each source in turn."""
    found = []
    for source in sources:
        with TemporaryDirectory() as folder, patch.dict(os.environ, PYTHONPATH=str(source)):
            found.append(measure(Path(folder)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--folder", type=Path, help="of the tables")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS))
    options, cores = parser.parse_args(), len(os.sched_getaffinity(0))
    with TemporaryDirectory() as scratch:
        sources = [source_of(options.commit, Path(scratch)), ROOT / "src"]
        for source in sources:
            compileall.compile_dir(source, quiet=1)  # as pip does, unless the install is editable
        before, now = with_each(sources, default_study)
        rows = [[name, before[name], now[name], now[name] / before[name]] for name in now]
        headers = ["Run", f"{options.commit} (s)", "Now (s)", "Ratio"]
        print(tabulate(rows, headers, "github", floatfmt=".2f"), flush=True)
        rows = []
        for name in options.tables if options.folder else ():
            study = partial(ours, name, *split(name, options.folder), threads=cores)
            before, now = with_each(sources, study)
            ratios = (now[key] / before[key] for key in ("seconds", "loss"))
            rows.append([name, before["seconds"], now["seconds"], *ratios])
            print(*rows[-1], flush=True)
    if rows:
        means = (geometric_mean(row[column] for row in rows) for column in (3, 4))
        rows.append(["Geometric mean", None, None, *means])
        print(tabulate(rows, ["Table", *headers[1:], "Loss ratio"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
