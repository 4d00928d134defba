"""Fourteen public tables, and how uqstudy and its peers are scored on rows held aside."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.bench import COVERAGE, Bench, Figures
from benchmarks.studies import Study

CLASSES = {
    "penguins": "species",
    "vehicles": "Class",
    "cells": "class",
    "mortgages": "deny",
    "jobs": "class",
    "credit": "Status",
    "lending": "Class",
    "adult": "income",
}
REAL = {
    "sacramento": "price",
    "ames": "Sale_Price",
    "visits": "visits",
    "hotels": "avg_price_per_room",
    "wages": "wage",
    "diamonds": "price",
}
TARGETS = CLASSES | REAL
DATE = "arrival_date"
# The rows that are held aside are random, though these bookings are dated.
FLAGS = {"hotels": ["--time=none", "--group=none"]}
UNSTEADY = "penguins"  # it has almost no errors, so a ratio of its losses says little
SMALL_ROWS = 10_000


@dataclass(frozen=True)
class Problem:
    """Rows to learn from and rows to score, with their cells as they are written."""

    train: pd.DataFrame
    held: pd.DataFrame
    target: str
    has_classes: bool
    flags: Sequence[str] = ()

    @property
    def inputs(self) -> pd.DataFrame:
        return self.held.drop(columns=self.target)

    @property
    def is_small(self) -> bool:
        return len(self.train) + len(self.held) <= SMALL_ROWS

    def scores(self, answers: pd.DataFrame) -> Figures:
        """The log loss, or the interval score (Gneiting and Raftery 2007) and the RMSE."""
        y = self.held[self.target]
        if self.has_classes:
            probs = answers.filter(regex="^p_")
            of_truth = probs.to_numpy()[np.arange(len(y)), probs.columns.get_indexer("p_" + y)]
            return {"loss": -np.log(of_truth).mean()}
        y = y.to_numpy(float)
        lower, mean, upper = answers[["lower", "mean", "upper"]].to_numpy().T
        outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        return {
            "loss": np.mean(upper - lower + 2 / (1 - COVERAGE) * outside),
            "rmse": np.sqrt(np.mean((y - mean) ** 2)),
            "coverage": np.mean(outside == 0),
        }

    def by_study(self, study: Study, *flags: str) -> Figures:
        """The scores of an unedited study, whose seconds run from `init` to `predict`."""
        start = time.perf_counter()
        study.init(f"--target={self.target}", *self.flags, *flags, rows=self.train)
        repro_seconds = study.repro()
        answers = study.predict(self.inputs)
        return self.scores(answers) | {
            "seconds": time.perf_counter() - start,
            "repro_seconds": repro_seconds,
            "estimate": study.estimate(),
            "shipped": study.report("decision")["method"],
            "cost": study.report("metrics")["export"]["predict_cost"],
            "unfamiliar": answers["unfamiliar"].mean(),
        }

    def by_peer(self, bench: Bench, script: str, folder: Path, *arguments: object) -> Figures:
        start = time.perf_counter()
        self.train.to_csv(folder / "train.csv", index=False)
        self.inputs.to_csv(folder / "held.csv", index=False)
        coverage = "classes" if self.has_classes else COVERAGE
        answers = bench.run_peer(script, folder, self.target, coverage, *arguments)
        return self.scores(answers) | {"seconds": time.perf_counter() - start}


def read_as_written(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, skipinitialspace=True, dtype=str, na_filter=False)


def public_problem(bench: Bench, name: str) -> Problem:
    table = read_as_written(bench.file(f"tables/{name}.csv"))
    strata = table[CLASSES[name]] if name in CLASSES else None
    train, held = train_test_split(table, test_size=0.3, random_state=0, stratify=strata)
    return Problem(train, held, TARGETS[name], name in CLASSES, FLAGS.get(name, ()))


def unedited_study(bench: Bench, name: str) -> tuple[Study, Figures]:
    """A table's finished study and its scores, which several suites share."""
    problem = public_problem(bench, name)
    scores = bench.once(f"tables/{name}", lambda folder: problem.by_study(Study(folder)))
    return Study(bench.results / "tables" / name), scores


def typed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with their numbers and dates as numbers."""
    columns = {}
    for name, cells in rows.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if name == DATE:
            columns[name] = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days
        else:
            columns[name] = numbers if (numbers.notna() | cells.isin(["", "NA"])).all() else cells
    return pd.DataFrame(columns)
