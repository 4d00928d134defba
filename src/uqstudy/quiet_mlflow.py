"""MLflow with its usage reporting off, which it decides at import. Import it from here."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")

import mlflow

__all__ = ["mlflow"]
