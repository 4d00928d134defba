"""Unedited studies of the public tables, beside those of the last release."""

import pandas as pd

from benchmarks.bench import Bench, Figures, Tables, mean_row
from benchmarks.last_release import released_source
from benchmarks.public_tables import TARGETS, UNSTEADY, public_problem, unedited_study
from benchmarks.studies import Study

RATIOS = {"Time": "seconds", "Loss": "loss", "Cost of a prediction": "cost"}


def table_row(bench: Bench, name: str) -> Figures:
    problem = public_problem(bench, name)
    source = released_source(bench)
    before = bench.once(f"release/{name}", lambda folder: problem.by_study(Study(folder, source)))
    _, now = unedited_study(bench, name)
    return {"Table": name} | {title: now[key] / before[key] for title, key in RATIOS.items()}


def run(bench: Bench) -> Tables:
    rows = [table_row(bench, name) for name in TARGETS if name != UNSTEADY]
    small = [row for row in rows if public_problem(bench, row["Table"]).is_small]
    large = [row for row in rows if row not in small]
    means = [mean_row(small, RATIOS, "The smaller ones"), mean_row(rows, RATIOS, "All")]
    return {"release": pd.DataFrame([*large, *means])}
