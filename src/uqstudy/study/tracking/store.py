"""Logs runs to MLflow, in the study's SQLite file or on a server. Logging twice adds nothing."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from sqlalchemy import URL

from uqstudy.files.writing import atomic_write
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.shipping.findings import MonitorFindings
from uqstudy.study.layout import EXPORT
from uqstudy.study.tracking.location import (
    EXPERIMENT_NAME,
    SERVER,
    STORE,
    failure,
    on_server,
    store_name,
    study_root,
)
from uqstudy.study.tracking.runs import Run

IDENTITY = "uqstudy.identity"  # a tag that all our runs have
EXPERIMENT = "uqstudy"  # in the study's own store, whatever its folder is called
KIND = {"mlflow.experimentKind": "custom_model_development"}  # else the UI takes it for GenAI
ARTIFACTS_VERSION, EXPORT_HASH = "uqstudy.edition", "uqstudy.export"
POINTS_PER_CURVE = 1000
SECONDS_TO_LOG = 3600  # at the very most


@contextmanager
def opened() -> Iterator[tuple[mlflow.MlflowClient, str]]:
    """A client and the study's experiment. Parallel experiments take turns."""
    root, server = study_root(), os.environ.get(SERVER)
    with FileLock(root / ".mlflow.lock"):
        if server:
            # MLflow's own patience with a server that is down runs to minutes.
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        elif not (root / STORE).exists():
            _create(root / STORE)
        else:
            _follow_move(root)
        client = mlflow.MlflowClient(server or _address(root / STORE))
        name = os.environ.get(EXPERIMENT_NAME) or (root.name if server else EXPERIMENT)
        location = None if server else (root / "mlruns").as_uri()
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            yield client, client.create_experiment(name, location, KIND)
            return
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        yield client, experiment.experiment_id


def _address(store: Path) -> str:
    return URL.create("sqlite", database=store.as_posix()).render_as_string()


def _create(store: Path) -> None:
    """Creates the store in a scratch folder first, because a half-created store never opens."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, atomic_write(store) as draft:
        mlflow.MlflowClient(_address(Path(scratch, store.name))).search_experiments()
        shutil.copyfile(Path(scratch, store.name), draft)


def _follow_move(root: Path) -> None:
    """Points our runs, and the models registered from them, to where their files are now.

    MLflow stores absolute paths, and has no call that changes them. Anyone else's runs and
    experiments in the store are left as they are.
    """
    here = (root / "mlruns").as_uri()
    with closing(sqlite3.connect(root / STORE)) as database, database:
        ours = "SELECT run_uuid, artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE key = ?"
        for run, old in database.execute(ours, [IDENTITY]).fetchall():
            _, found, inside = old.rpartition("/mlruns/")
            new = f"{here}/{inside}"
            if found and old != new and (root / "mlruns" / inside).is_dir():
                database.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (new, run))
                database.execute(
                    "UPDATE model_versions SET source = replace(source, :old, :new), "
                    "storage_location = replace(storage_location, :old, :new)",
                    {"old": old, "new": new},
                )
        # MLflow's own default ends in the experiment's number, so this is one that we made.
        database.execute(
            "UPDATE experiments SET artifact_location = ? WHERE artifact_location LIKE "
            "'file:%/mlruns' AND experiment_id IN (SELECT experiment_id FROM experiment_tags "
            "WHERE key = ?)",
            (here, *KIND),
        )


def log_runs(runs: list[Run]) -> tuple[int, str]:
    """Returns how many of the runs are new, and the id of their experiment."""
    with opened() as (client, experiment):
        _clear_unfinished(client, experiment, runs)
        return sum(_bring_up_to_date(client, experiment, run) for run in runs), experiment


def _clear_unfinished(client: mlflow.MlflowClient, experiment: str, runs: list[Run]) -> None:
    """Deletes runs that an interruption left open.

    On a server it spares other studies' recent runs, which a colleague may be logging right now.
    """
    own = {run.identity for run in runs}
    query = f"tags.`{IDENTITY}` LIKE '%' AND attributes.status != 'FINISHED'"
    for found in client.search_runs([experiment], query):
        abandoned = time.time() - found.info.start_time / 1000 > SECONDS_TO_LOG
        if found.data.tags[IDENTITY] in own or abandoned or not on_server():
            client.set_terminated(found.info.run_id, "KILLED")
            client.delete_run(found.info.run_id)


def _bring_up_to_date(client: mlflow.MlflowClient, experiment: str, run: Run) -> bool:
    """Returns whether the run is new.

    A registered model reads its files from its run. So a run's export is never replaced, and a
    different export gets a new run.
    """
    found = client.search_runs([experiment], f"tags.`{IDENTITY}` = '{run.identity}'")
    same = [own for own in found if own.data.tags.get(EXPORT_HASH) == run.export_hash]
    usable = (own for own in found if not (run.export_hash and _has_export(client, own)))
    stored = same[0] if run.export_hash and same else next(usable, None)
    run_id = stored.info.run_id if stored else _start(client, experiment, run)
    tags = stored.data.tags if stored else {}
    if run.export_hash and EXPORT_HASH not in tags:
        client.log_artifacts(run_id, str(EXPORT), EXPORT.name)
        client.set_tag(run_id, EXPORT_HASH, run.export_hash)
    if tags.get(ARTIFACTS_VERSION) != run.artifacts_version:
        _log_results(client, run_id, run)
    if stored is None:
        client.set_terminated(run_id)
    return stored is None


def _has_export(client: mlflow.MlflowClient, run: mlflow.entities.Run) -> bool:
    return bool(client.list_artifacts(run.info.run_id, EXPORT.name))


def _start(client: mlflow.MlflowClient, experiment: str, run: Run) -> str:
    tags = run.origin | {IDENTITY: run.identity}
    run_id: str = client.create_run(experiment, tags=tags, run_name=run.name).info.run_id
    points = [
        _metric(name, losses[epoch], epoch + 1)
        for name, losses in run.curves.items()
        for epoch in range(0, len(losses), 1 + len(losses) // POINTS_PER_CURVE)
    ]
    params = [mlflow.entities.Param(name, value) for name, value in run.params.items()]
    client.log_batch(run_id, points, params)
    data = mlflow.entities.Dataset(run.origin["data"], run.origin["data_hash"], "local", "{}")
    client.log_inputs(run_id, [mlflow.entities.DatasetInput(data)])
    client.log_text(run_id, run.settings, "settings.yaml")
    return run_id


def _log_results(client: mlflow.MlflowClient, run_id: str, run: Run) -> None:
    for name, page in run.pages.items():
        client.log_text(run_id, page, name)
    for path in run.artifacts:
        if path.is_dir():
            client.log_artifacts(run_id, str(path), path.as_posix())
        else:
            client.log_artifact(run_id, str(path), path.parent.as_posix())
    # A second value would turn a metric's bar chart into a line, so the first stays.
    known = client.get_run(run_id).data.metrics
    metrics = [_metric(name, value) for name, value in run.metrics.items() if name not in known]
    tags = [
        mlflow.entities.RunTag(*tag)
        for tag in (run.current_tags | {ARTIFACTS_VERSION: run.artifacts_version}).items()
    ]
    client.log_batch(run_id, metrics, tags=tags)


def _metric(name: str, value: float, step: int = 0) -> mlflow.entities.Metric:
    return mlflow.entities.Metric(name, value, int(1000 * time.time()), step)


def log_findings(found: MonitorFindings, files: list[Path]) -> str:
    """Returns a line for the user. If MLflow fails, that is only a warning."""
    metrics = {
        "alert": float(found.alert),
        "rows": found.rows,
        "unfamiliar_share": found.unfamiliar_share,
        "expected_error": found.expected_error,
        "largest_psi": found.columns[0].size if found.columns else None,
    }
    if own := found.labelled:
        metrics |= {"nll": own.nll, "error": own.error, "coverage": own.coverage.value}
    try:
        with opened() as (client, experiment):
            tags = {IDENTITY: "monitor", "file": found.file, "method": found.method}
            run = client.create_run(experiment, tags=tags, run_name="monitor").info.run_id
            for name, value in metrics.items():
                if value is not None:
                    client.log_metric(run, name, value)
            for file in files:
                client.log_artifact(run, str(file))
            client.set_terminated(run)
    except Exception as error:  # each kind of store and artifact backend raises its own
        return f"Warning: {failure(error)}"
    return f"MLflow: logged the run {run} in {store_name()}."
