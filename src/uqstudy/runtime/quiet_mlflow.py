"""Imports MLflow with its usage reporting off. MLflow decides that at import, so use this one."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

import mlflow

__all__ = ["mlflow"]
