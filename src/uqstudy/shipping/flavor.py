"""An export as an MLflow model. Exports name this module, so its path must not change."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from uqstudy.errors import UserError
from uqstudy.files.export_folder import CONTENTS, check_replaceable
from uqstudy.files.storage import FORMAT_VERSION
from uqstudy.files.writing import atomic_write
from uqstudy.networks.custom import import_factory
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.shipping.export import Export
from uqstudy.shipping.requirements import requirements

FACTORY = "UQSTUDY_NETWORK"  # file.py:function; MLflow has no other way to pass it


class BadRequest(UserError, mlflow.exceptions.MlflowException):
    """MLflow's server passes the message of its own exceptions on to the client."""

    def __init__(self, message: str) -> None:
        mlflow.exceptions.MlflowException.__init__(
            self, message, mlflow.protos.databricks_pb2.BAD_REQUEST
        )


class ServedExport:
    """Takes rows in each of the forms that MLflow's server makes of a request."""

    def __init__(self, export: Export) -> None:
        self.export = export

    def predict(self, rows: Any) -> pd.DataFrame:
        try:
            answer = self.export.predict(_as_frame(rows))
        except UserError as error:
            raise BadRequest(str(error)) from None
        # The server writes `to_dict()` as JSON, which has no NaN. Python callers keep their floats.
        if answer.isna().any(axis=None):
            vars(answer)["to_dict"] = answer.astype(object).where(answer.notna(), None).to_dict
        return answer


def save_mlflow_model(export: Export, folder: Path, factory: str | None = None) -> None:
    """`factory` names a custom network's, because MLflow loads the model to try its example.

    The signature has no inputs, because no MLflow type fits all the forms of a request. A typed
    column refuses null for text or text for a number, and an untyped one refuses CSV. The export
    checks the columns itself, and the input example shows them.
    """
    check_replaceable(folder)
    example, columns = pd.DataFrame([export.metadata.inputs.example()]), mlflow.types.schema
    types = {"f": "double", "b": "boolean"}
    outputs: list[Any] = [
        columns.ColSpec(types.get(dtype.kind, "string"), name)
        for name, dtype in export.predict(example).dtypes.items()
    ]
    with (
        TemporaryDirectory() as scratch,
        patch.dict(os.environ, {FACTORY: factory or ""}),
        atomic_write(folder.resolve()) as draft,
    ):
        contents = Path(scratch, Path(CONTENTS).name)
        export.save(contents)
        mlflow.pyfunc.save_model(
            draft,
            loader_module=__name__,
            data_path=str(contents),
            signature=mlflow.models.ModelSignature(outputs=columns.Schema(outputs)),
            input_example=example,
            pip_requirements=requirements(encoder=bool(export.metadata.inputs.encoder)),
            metadata={
                "format_version": FORMAT_VERSION,
                "method": export.metadata.method,
                "warnings": export.warnings,
            },
        )


def _load_pyfunc(path: str) -> ServedExport:
    name = os.environ.get(FACTORY)
    return ServedExport(Export.load(Path(path), import_factory(name, Path.cwd()) if name else None))


def _as_frame(rows: Any) -> Any:
    """The server turns the values of `inputs` and `instances` into NumPy arrays, some nested."""
    if isinstance(rows, Mapping):
        rows = _plain(rows)
        return rows if any(map(pd.api.types.is_list_like, rows.values())) else pd.DataFrame([rows])
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(_plain(rows))
    return rows


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(own) for name, own in value.items()}
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(map(_plain, value)) if isinstance(value, list) else value
