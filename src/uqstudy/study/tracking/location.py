"""Where runs are logged to, and how messages name that place. It does not import MLflow."""

import os
import re
from pathlib import Path
from textwrap import shorten
from urllib.parse import urlsplit

STORE = "mlflow.db"  # in the study's root, unless there is a server
SERVER, EXPERIMENT_NAME = "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"
SECRETS = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")


def study_root() -> Path:
    """The real study, also when DVC runs an experiment in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def on_server() -> bool:
    return bool(os.environ.get(SERVER))


def store_name() -> str:
    """The store's address for messages, without any password."""
    return without_credentials(os.environ[SERVER]) if on_server() else STORE


def failure(error: Exception) -> str:
    reason = without_credentials(" ".join(str(error).split())) or type(error).__name__
    return f"nothing was logged to MLflow at {store_name()}. It says: {shorten(reason, 400)}"


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    password = urlsplit(os.environ.get(SERVER, "")).password
    for secret in filter(None, [password, *map(os.environ.get, SECRETS)]):
        text = text.replace(secret, "***")
    return text
