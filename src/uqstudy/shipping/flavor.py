"""An export as an MLflow model. Exports name this module, so its path must not change."""

import json
import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from importlib.metadata import distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from uqstudy.data.rows import Rows
from uqstudy.data.tables.table import Table
from uqstudy.errors import UserError
from uqstudy.files.export_folder import CONTENTS, ONNX_FILE, check_replaceable, list_outer_files
from uqstudy.files.storage import FORMAT_VERSION
from uqstudy.files.writing import atomic_write
from uqstudy.networks.custom import import_factory
from uqstudy.options import plain
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.shipping.export import Export
from uqstudy.shipping.requests import answer_to, keep_requests_as_written

FACTORY = "UQSTUDY_NETWORK"  # file.py:function; MLflow has no other way to pass it
PINNED = "torch numpy scipy pandas pillow pydantic safetensors zuko lightgbm"
# What a request may ask for beside its rows: the name, type, default and shape of each.
PARAMS: list[tuple[Any, ...]] = [
    ("explain", "long", 0, None),
    ("quantiles", "double", [], (-1,)),
    ("exceeds", "double", [], (-1,)),
]


# MLflow loads a model while it saves it, to try the input example. It gets this one.
_BEING_SAVED: ContextVar[Export | None] = ContextVar("export", default=None)


class BadRequest(UserError, mlflow.exceptions.MlflowException):
    """MLflow's server passes the message of its own exceptions on to the client."""

    def __init__(self, message: str) -> None:
        mlflow.exceptions.MlflowException.__init__(
            self, message, mlflow.protos.databricks_pb2.BAD_REQUEST
        )


class ServedExport:
    """Takes rows in each of the forms that MLflow's server makes of a request."""

    def __init__(self, export: Export, answered: Callable[[], None] | None = None) -> None:
        self.export, self.answered = export, answered

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """MLflow fills in the `PARAMS` that a request leaves out."""
        asked = {name: value for name, value in plain(params or {}).items() if value}
        try:
            answer = answer_to(rows, self.export, asked)
        except UserError as error:
            raise BadRequest(str(error)) from None
        finally:
            if self.answered:
                self.answered()
        # The server writes `to_dict()` as JSON, which has no NaN. Python callers keep their floats.
        if answer.isna().any(axis=None):
            vars(answer)["to_dict"] = answer.astype(object).where(answer.notna(), None).to_dict
        return answer


def save_export(export: Export, folder: Path, sample: Table | Rows | None = None) -> None:
    """Writes the export as an MLflow model, in place of any earlier one.

    The signature has no inputs, because no MLflow type fits all the forms of a request. A typed
    column refuses null for text or text for a number, and an untyped one refuses CSV. The export
    checks the columns itself, and the input example shows them.

    An export with an ONNX file needs a `sample` of real rows to check that on.
    """
    check_replaceable(folder)
    graph = None
    if export.metadata.onnx:
        from uqstudy.shipping.onnx.conversion import to_onnx

        assert sample is not None
        graph = to_onnx(export, sample)
    example, columns = pd.DataFrame([export.metadata.inputs.example()]), mlflow.types.schema
    types = {"f": "double", "b": "boolean"}
    outputs: list[Any] = [
        columns.ColSpec(types.get(dtype.kind, "string"), name)
        for name, dtype in export.predict(example).dtypes.items()
    ]
    params = columns.ParamSchema([columns.ParamSpec(*spec) for spec in PARAMS])
    saving = copy_context()
    saving.run(_BEING_SAVED.set, export)
    with TemporaryDirectory() as scratch, atomic_write(folder.resolve()) as draft:
        export.write_contents(contents := Path(scratch, CONTENTS.name))
        saving.run(
            mlflow.pyfunc.save_model,
            draft,
            loader_module=__name__,
            data_path=str(contents),
            signature=mlflow.models.ModelSignature(outputs=columns.Schema(outputs), params=params),
            input_example=example,
            pip_requirements=requirements(encoder=bool(export.metadata.inputs.encoder)),
            metadata={
                "format_version": FORMAT_VERSION,
                "method": export.metadata.method,
                "warnings": export.warnings,
            },
        )
        if graph:
            (draft / ONNX_FILE).write_bytes(graph)
        list_outer_files(draft)


def _load_pyfunc(path: str) -> ServedExport:
    if export := _BEING_SAVED.get():
        return ServedExport(export)
    answered = keep_requests_as_written(Path(path).parents[len(CONTENTS.parts) - 1])
    network = import_factory(name, Path.cwd()) if (name := os.environ.get(FACTORY)) else None
    return ServedExport(Export.from_contents(Path(path), network), answered)


def requirements(encoder: bool) -> list[str]:
    """The packages from which MLflow can build an environment for an export."""
    names = [*PINNED.split(), *["transformers"] * encoder]
    pinned = [f"{name}=={version(name).split('+')[0]}" for name in names]
    own = own_requirement(distribution("uqstudy").read_text("direct_url.json"))
    return [*pinned, own] if own else pinned


def own_requirement(direct_url: str | None) -> str | None:
    """Names the source that pip recorded when it installed uqstudy (PEP 610).

    Without such a record it returns None. uqstudy is not on PyPI, so its name alone could fetch a
    stranger's package.
    """
    if direct_url is None:
        return None
    record = json.loads(direct_url)
    url, vcs = record["url"], record.get("vcs_info")
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"uqstudy @ {url}"
