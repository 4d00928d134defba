"""A study of flight delays under several budgets, beside AutoGluon with the same time limits."""

import math
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.bench import Bench, Figures, Tables
from benchmarks.pages import ROOT
from benchmarks.public_tables import Problem, read_as_written
from benchmarks.studies import Study
from uqstudy.report.figures import style

MINUTES = (2, 5, 15)


def loss_against_time(results: pd.DataFrame) -> Figure:
    figure = style.blank(3.4)
    axes = figure.subplots()
    for (side, runs), colour in zip(results.groupby("Side"), style.COLOURS, strict=False):
        axes.plot(runs["Minutes taken"], runs["Interval score"], "o-", color=colour, label=side)
    axes.set(xlabel="Minutes taken", ylabel="Interval score, lower is better")
    axes.set_xlim(left=0)
    axes.legend(loc="upper left")
    return figure


def study_within(problem: Problem, minutes: int, folder: Path) -> Figures:
    """A study's scores. They are empty if `init` refuses the budget, as on a slow machine."""
    try:
        return problem.by_study(Study(folder), f"--minutes={minutes}")
    except CalledProcessError:
        if not (folder / "log.txt").read_text().startswith("Error: --minutes"):
            raise
        return dict.fromkeys(["seconds", "loss", "coverage"], math.nan)


def under_budget(bench: Bench, problem: Problem, minutes: int) -> list[Figures]:
    sides = {
        "uqstudy": partial(study_within, problem, minutes),
        "AutoGluon": lambda folder: problem.by_peer(
            bench, "fit_autogluon.py", folder, 60 * minutes
        ),
    }
    rows = []
    for side, measure in sides.items():
        scores = bench.once(f"budgets/{side}_{minutes}", measure)
        rows.append(
            {
                "Side": side,
                "Budget": minutes,
                "Minutes taken": scores["seconds"] / 60,
                "Interval score": scores["loss"],
                "Coverage": scores["coverage"],
            }
        )
    return rows


def run(bench: Bench) -> Tables:
    flights = read_as_written(bench.file("large/flights.csv"))
    earlier = round(0.9 * len(flights))
    problem = Problem(flights[:earlier], flights[earlier:], "ArrDelay", has_classes=False)
    table = pd.DataFrame(row for budget in MINUTES for row in under_budget(bench, problem, budget))
    (ROOT / "docs/budget.png").write_bytes(
        style.png(partial(loss_against_time, table), style.NARROW)
    )
    return {"budgets": table}
