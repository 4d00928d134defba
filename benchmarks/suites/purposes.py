"""The verdicts over the public tables, and what a choice for `shift` gains on damaged rows."""

from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks.bench import Bench, Figures, Tables
from benchmarks.public_tables import DATE, TARGETS, public_problem, typed, unedited_study
from benchmarks.verdicts import counted, verdicts_of
from uqstudy.tasks.metrics import PURPOSES

SHIPPED = "Shipped for `shift`"
RATIO = "Its loss on damaged rows ÷ the other's"


def damaged(rows: pd.DataFrame, target: str) -> pd.DataFrame:
    """Three copies: with noise, with a fifth of the cells empty, and with a fifth stretched."""
    random = np.random.default_rng(0)
    noisy, emptied, stretched = rows.copy(), rows.copy(), rows.copy()
    for name, column in typed(rows.drop(columns=[target, DATE], errors="ignore")).items():
        hit = random.random(len(rows)) < 0.2
        emptied[name] = rows[name].mask(hit, "")
        if pd.api.types.is_numeric_dtype(column) and column.nunique() > 10:
            noisy[name] = column + column.std() * random.normal(size=len(rows))
            stretched[name] = column.mask(hit, 3 * column - 2 * column.mean())
        else:
            others = random.permutation(rows[name].to_numpy())
            noisy[name] = rows[name].mask(random.random(len(rows)) < 0.5, others)
    return pd.concat([noisy, emptied, stretched])


def table_row(bench: Bench, name: str) -> Figures:
    problem = public_problem(bench, name)
    problem = replace(problem, held=damaged(problem.held, problem.target))

    def measure(folder: Path) -> Figures:
        study = unedited_study(bench, name)[0].copy(folder)
        for_familiar = problem.scores(study.predict(problem.inputs))
        study.set("evaluation.purpose", "shift")
        study.repro("plot", "export")
        for_shift = problem.scores(study.predict(problem.inputs))
        return {
            SHIPPED: f"`{study.report('decision')['method']}`",
            RATIO: for_shift["loss"] / for_familiar["loss"],
        }

    return bench.once(f"purposes/{name}", measure)


def by_what_ships(tables: pd.DataFrame) -> pd.DataFrame:
    ratios = dict(list(tables.groupby(SHIPPED)[RATIO])) | {"**All**": tables[RATIO]}
    return pd.DataFrame(
        {SHIPPED: name, "Tables": len(values), RATIO: geometric_mean(values), "Worst": values.max()}
        for name, values in ratios.items()
    )


def run(bench: Bench) -> Tables:
    tables = pd.DataFrame(table_row(bench, name) for name in TARGETS)
    verdicts = verdicts_of(unedited_study(bench, name)[0] for name in TARGETS)
    counts = [
        {"Method": f"`{method}`"}
        | {purpose.capitalize(): counted(verdicts, method, purpose) for purpose in PURPOSES}
        for method in verdicts["method"].unique()
    ]
    return {"shift": by_what_ships(tables), "verdicts": pd.DataFrame(counts)}
