"""Logs the finished study to MLflow, and prints its result."""

import shutil

from tabulate import tabulate

from uqstudy.evaluation.findings import Findings
from uqstudy.report.prose import recommendation, warnings
from uqstudy.report.tables import main_table
from uqstudy.storage import read_model
from uqstudy.study.layout import CHECKPOINTS, FINDINGS, REPORTS
from uqstudy.tracking.logbook import log_runs
from uqstudy.tracking.runs import describe_runs


def main() -> None:
    # Only now has DVC surely recorded what the earlier stages made.
    shutil.rmtree(CHECKPOINTS, ignore_errors=True)
    findings = read_model(FINDINGS, Findings)
    print(log_runs(describe_runs(findings)), end="\n\n")
    table = main_table(findings, intervals=False)
    alignment = ["left"] + ["right"] * (len(table.header) - 1)
    print(tabulate(table.rows, table.header, disable_numparse=True, colalign=alignment), end="\n\n")
    for warning in warnings(findings):
        print(f"Warning: {warning}")
    print(recommendation(findings))
    print(f"Report: {(REPORTS / 'report.html').resolve()}")
