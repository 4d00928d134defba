"""An export as an MLflow model. Exports name this module, so its path must not change."""

import os
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from uqstudy.files.storage import FORMAT_VERSION
from uqstudy.networks.custom import import_factory
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.shipping.export import CONTENTS, Export

# uqstudy itself is left out: it is not on PyPI, where its name could fetch a stranger's package.
REQUIREMENTS = (
    "torch",
    "numpy",
    "pandas",
    "pillow",
    "pydantic",
    "safetensors",
    "zuko",
    "scipy",
    "lightgbm",
)
FACTORY = "UQSTUDY_NETWORK"  # file.py:function; MLflow has no other way to pass it


def save_mlflow_model(export: Export, folder: Path) -> None:
    columns = mlflow.types.schema
    # Typed inputs would make MLflow refuse whole numbers for a float, or null for a text.
    schema = export.metadata.inputs
    names = dict.fromkeys(filter(None, [*schema.names, export.metadata.calibrator.group_column]))
    inputs: list[Any] = [columns.ColSpec(columns.AnyType(), name, required=False) for name in names]
    example = pd.DataFrame([schema.example()])
    answer = export.predict(example)
    types = {"f": "double", "b": "boolean"}
    outputs: list[Any] = [
        columns.ColSpec(types.get(dtype.kind, "string"), n) for n, dtype in answer.dtypes.items()
    ]
    with TemporaryDirectory() as scratch:
        contents = Path(scratch, Path(CONTENTS).name)
        export.save(contents)
        mlflow.pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=str(contents),
            signature=mlflow.models.ModelSignature(columns.Schema(inputs), columns.Schema(outputs)),
            input_example=example,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS],
            metadata={
                "format_version": FORMAT_VERSION,
                "method": export.metadata.method,
                "warnings": export.warnings,
            },
        )


def _load_pyfunc(path: str) -> Export:
    name = os.environ.get(FACTORY)
    return Export.load(Path(path), import_factory(name, Path.cwd()) if name else None)
