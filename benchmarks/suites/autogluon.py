"""Unedited studies of the smaller public tables, beside AutoGluon's default portfolio."""

from functools import partial

import pandas as pd

from benchmarks.bench import Bench, Tables, mean_row
from benchmarks.public_tables import TARGETS, UNSTEADY, public_problem, unedited_study

RATIOS = {"Time ÷ AutoGluon's": "seconds", "Loss ÷ AutoGluon's": "loss"}


def run(bench: Bench) -> Tables:
    rows = []
    for name in TARGETS:
        problem = public_problem(bench, name)
        if name == UNSTEADY or not problem.is_small:
            continue
        _, ours = unedited_study(bench, name)
        fit = partial(problem.by_peer, bench, "fit_autogluon.py")
        theirs = bench.once(f"autogluon/{name}", fit)
        rows.append(
            {"Table": name} | {title: ours[key] / theirs[key] for title, key in RATIOS.items()}
        )
    return {"autogluon": pd.DataFrame([*rows, mean_row(rows, RATIOS, "Geometric mean")])}
