"""Logs the finished study to MLflow, and prints its result."""

import os
import shutil
from pathlib import Path

from tabulate import tabulate

from uqstudy.evaluation.results import Results
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.report.headline import what_ships
from uqstudy.report.tables import main_table
from uqstudy.study.layout import CHECKPOINTS, REPORTS, RESULTS, plan_of
from uqstudy.tracking.mlflow_sync import log_runs
from uqstudy.tracking.runs import describe_runs
from uqstudy.tracking.store import study_root


def main() -> None:
    # Only now has DVC surely recorded what the earlier stages made.
    shutil.rmtree(CHECKPOINTS, ignore_errors=True)
    results = read_model(RESULTS, Results)
    print(log_runs(describe_runs(results)), end="\n\n")
    table = main_table(results, intervals=False)
    alignment = ["left"] + ["right"] * (len(table.header) - 1)
    print(tabulate(table.rows, table.header, disable_numparse=True, colalign=alignment), end="\n\n")
    for warning in results.warnings:
        print(f"Warning: {warning}")
    print(what_ships(results, read_versioned(plan_of("export"))["refit"]))
    report = f"Report: {study_root() / REPORTS / 'report.html'}"
    if study_root() != Path.cwd().resolve():  # DVC is about to delete this temporary copy
        report += f", after `dvc exp apply {os.environ.get('DVC_EXP_NAME', 'EXPERIMENT')}`"
    print(report)
