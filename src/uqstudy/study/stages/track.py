"""Logs the finished study to MLflow, and prints its result."""

import os
from pathlib import Path

from uqstudy.files.cache import LastRun
from uqstudy.files.hashes import file_hash
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.files.writing import remove
from uqstudy.runtime.memory import without_garbage_collection
from uqstudy.study.layout import CACHE, CHECKPOINTS, EXPORT, PLAN, REPORTS, RESULTS, plan_of
from uqstudy.study.tracking import location


def main() -> None:
    # Only now has DVC surely recorded what the earlier stages made.
    remove(CHECKPOINTS)
    root = location.study_root()
    key = [str(root), file_hash(PLAN), os.environ.get(location.EXPERIMENT_NAME)]
    last = LastRun(CACHE / "track.json", key)
    # Only a server itself can say whether it still has the runs.
    print((not location.on_server() and last.result()) or _log(last))
    report = f"Report: {root / REPORTS / 'report.html'}"
    if root != Path.cwd().resolve():  # DVC is about to delete this temporary copy
        report += f", after `dvc exp apply {os.environ.get('DVC_EXP_NAME', 'EXPERIMENT')}`"
    print(report)


def _log(last: LastRun) -> str:
    """Returns the text to print. If MLflow fails, that is only a warning."""
    with without_garbage_collection():
        from uqstudy.evaluation.results import Results
        from uqstudy.report.prose import console_summary
        from uqstudy.study.tracking.runs import describe_runs
        from uqstudy.study.tracking.store import log_runs

    results = read_model(RESULTS, Results)
    runs = describe_runs(results)
    summary = console_summary(results, read_versioned(plan_of("export"))["refit"])
    try:
        with without_garbage_collection():  # the client imports much more
            added, experiment = log_runs(runs)
    except Exception as error:  # each kind of store and artifact backend raises its own
        return (
            f"Warning: {location.failure(error)} The models and the report are kept. Once that is "
            f"mended, run `dvc repro` again, which trains nothing.\n\n{summary}"
        )
    text = (
        f"new of {len(runs)} runs in {location.store_name()}. With `mlflow ui`, they are at "
        f"/#/experiments/{experiment}/runs?workflowType=machine_learning\n\n{summary}"
    )
    if not location.on_server():
        store = location.study_root() / location.STORE
        last.save(last.watch([store, RESULTS, REPORTS, EXPORT]), f"MLflow: 0 {text}")
    return f"MLflow: {added} {text}"
