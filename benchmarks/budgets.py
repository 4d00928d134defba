"""Runs a study of flight delays under several budgets, and AutoGluon under the same time limits.

    python benchmarks/budgets.py FLIGHTS.csv [--minutes 2 5 15] [--autogluon PYTHON] [--figure PNG]

The latest tenth of the flights is held aside, and scored by the interval score at 90%. Our time
runs from `init` to `predict`. Needs `.venv` active.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from against_catboost import autogluon, ours
from matplotlib.figure import Figure
from tabulate import tabulate

from uqstudy.report.figures import style


def loss_against_time(results: pd.DataFrame) -> Figure:
    figure = style.blank(3.4)
    axes = figure.subplots()
    for (side, runs), colour in zip(results.groupby("Side"), style.COLOURS, strict=False):
        axes.plot(runs["Minutes"], runs["Interval score"], "o-", color=colour, label=side)
    axes.set(xlabel="Minutes taken, on two cores", ylabel="Interval score, lower is better")
    axes.set_xlim(left=0)
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 5, 15])
    parser.add_argument("--autogluon", type=Path, metavar="PYTHON", help="of its environment")
    parser.add_argument("--figure", type=Path)
    options, cores = parser.parse_args(), len(os.sched_getaffinity(0))
    table = pd.read_csv(options.file, dtype=str, na_filter=False)
    cut = round(0.9 * len(table))
    sides = {"uqstudy": ours}
    if options.autogluon:
        sides["AutoGluon"] = partial(autogluon, options.autogluon)
    rows = []
    for minutes in options.minutes:
        for side, run in sides.items():
            with TemporaryDirectory() as folder:
                scores = run("flights", table[:cut], table[cut:], Path(folder), cores, minutes)
            taken = scores["seconds"] / 60
            rows.append([side, minutes, taken, taken / minutes, scores["loss"], scores["coverage"]])
            print(*rows[-1], flush=True)
    names = ["Side", "Budget", "Minutes", "Share of it", "Interval score", "Coverage"]
    print(tabulate(rows, names, "github", floatfmt=".3g"))
    if options.figure:
        draw = partial(loss_against_time, pd.DataFrame(rows, columns=names))
        options.figure.write_bytes(style.png(draw, style.NARROW))


if __name__ == "__main__":
    main()
