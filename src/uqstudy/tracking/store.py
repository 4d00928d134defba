"""Opens the MLflow store: the study's own SQLite file, or a server."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from filelock import FileLock

from uqstudy.files.storage import atomic_write
from uqstudy.runtime.quiet_mlflow import mlflow

SERVER = "MLFLOW_TRACKING_URI"
EXPERIMENT = "uqstudy"  # in the study's own store, whatever its folder is called
KIND = {"mlflow.experimentKind": "custom_model_development"}  # else the UI takes it for GenAI


def study_root() -> Path:
    """The real study, also when DVC runs an experiment in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def on_server() -> bool:
    return bool(os.environ.get(SERVER))


def store_name() -> str:
    """The store's address for messages, without any password."""
    if not on_server():
        return "mlflow.db"
    address = urlsplit(os.environ[SERVER])
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"


@contextmanager
def opened() -> Iterator[tuple[mlflow.MlflowClient, str]]:
    """A client and the study's experiment. Parallel experiments take turns."""
    root, server = study_root(), os.environ.get(SERVER)
    with FileLock(root / ".mlflow.lock"):
        if server:
            # MLflow's own patience with a server that is down runs to minutes.
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
        elif not (root / "mlflow.db").exists():
            _create(root / "mlflow.db")
        client = mlflow.MlflowClient(server or _address(root / "mlflow.db"))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or (root.name if server else EXPERIMENT)
        location = None if server else (root / "mlruns").as_uri()
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            yield client, client.create_experiment(name, location, KIND)
            return
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        if location and experiment.artifact_location != location:
            _follow_move(root / "mlflow.db", experiment.artifact_location, location)
        yield client, experiment.experiment_id


def _address(store: Path) -> str:
    return f"sqlite:///{store.as_posix()}"


def _create(store: Path) -> None:
    """Creates the store in a scratch folder first, because a half-created store never opens."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, atomic_write(store) as draft:
        mlflow.MlflowClient(_address(Path(scratch, store.name))).search_experiments()
        shutil.copyfile(Path(scratch, store.name), draft)


def _follow_move(store: Path, old: str, new: str) -> None:
    """MLflow keeps artifacts' absolute paths, and has no call that changes them."""
    with closing(sqlite3.connect(store)) as database, database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, new))
