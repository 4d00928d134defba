"""Gets a request's rows from MLflow's server as the client wrote them."""

import os
import sys
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pandas as pd

from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.schema import Schema
from uqstudy.errors import UserError
from uqstudy.networks.tensor_schema import TensorSchema
from uqstudy.options import plain
from uqstudy.shipping.export import Export
from uqstudy.tasks.task import joined

SERVER, SERVED_MODEL = "mlflow.pyfunc.scoring_server", "__pyfunc_model_path__"


class CsvRequest(NamedTuple):
    text: str


def keep_requests_as_written(export: Path) -> None:
    """Replaces the two parsers of a server that serves this export, and nothing else.

    They let pandas guess types, which turns the id 00007 into 7 and the level NA into a gap. MLflow
    has no setting for that but a typed signature, which would refuse other requests.
    """
    server: Any = sys.modules.get(SERVER)
    served = Path(url2pathname(urlsplit(os.environ.get(SERVED_MODEL, "")).path))
    if server is None or SERVED_MODEL not in os.environ or served.resolve() != export.resolve():
        return
    checked = server.dataframe_from_parsed_json

    def untyped_frame(content: Any, pandas_orient: str, schema: Any = None) -> pd.DataFrame:
        guessed = checked(content, pandas_orient, schema)
        rows = content["data"] if pandas_orient == "split" else content
        return pd.DataFrame(rows, guessed.index, guessed.columns, dtype=object)

    def unparsed(csv_input: IO[str], schema: Any = None) -> CsvRequest:
        return CsvRequest(csv_input.read())

    server.dataframe_from_parsed_json, server.parse_csv_input = untyped_frame, unparsed


def answer_to(request: Any, export: Export) -> pd.DataFrame:
    """CSV is read as `uqstudy predict` reads a file."""
    if isinstance(export.metadata.inputs, TensorSchema):
        if isinstance(request, CsvRequest):
            raise UserError("This export takes tensors, which CSV cannot hold. Send JSON.")
        return export.predict(_as_frame(request) if isinstance(request, list) else request)
    if not isinstance(request, CsvRequest):
        return export.predict(_as_frame(request))
    if not isinstance(export.metadata.inputs, Schema):  # a column of images, in base64
        return export.predict(pd.read_csv(StringIO(request.text)))
    with TemporaryDirectory() as folder:
        (file := Path(folder, "request.csv")).write_bytes(request.text.encode())
        try:
            chunks = export.reader(ParseOptions(encoding="utf-8")).read(file)
            return pd.DataFrame(joined(list(map(export.columns, chunks))))
        except UserError as error:
            raise UserError(str(error).replace(str(file), "The request")) from None


def _as_frame(rows: Any) -> Any:
    """The server turns the values of `inputs` and `instances` into NumPy arrays, some nested."""
    if isinstance(rows, Mapping):
        rows = plain(rows)
        return (
            rows
            if any(map(pd.api.types.is_list_like, rows.values()))
            else pd.DataFrame([rows], dtype=object)
        )
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(plain(rows), dtype=object)
    return rows
