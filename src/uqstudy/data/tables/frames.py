"""Reads typed columns: pandas data frames and Parquet files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.tables.header import CELLS_PER_CHUNK
from uqstudy.data.tables.table import Cells, Table, cell_text, repeated_names, text_cells
from uqstudy.errors import UserError

PARQUET = (".parquet", ".pq")


def from_frame(
    frame: Any, source: str, first_row: int = 1, independent_rows: bool = False
) -> Table:
    """A pandas data frame as a table."""
    names = [str(name).strip() for name in frame.columns.tolist()]
    columns = dict(zip(names, _columns(frame), strict=True))
    repeated = repeated_names(names) if len(columns) < len(names) else frozenset()
    lines = np.arange(first_row, first_row + len(frame))
    return Table(source, columns, lines, independent_rows=independent_rows, repeated=repeated)


def _columns(frame: Any) -> Iterable[Cells]:
    if len(types := set(frame.dtypes.tolist())) == 1 and _is_numeric(*types):
        return frame.to_numpy().T
    return (
        np.asarray(own.array) if _is_numeric(own.dtype) else _cells(own.to_numpy(object))
        for _, own in frame.items()
    )


def _is_numeric(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind in "iuf"


def _cells(values: NDArray[np.object_]) -> Cells:
    """Reads a column of Python objects."""
    import pandas as pd

    values = np.where(pd.isna(values), None, values)  # type: ignore[call-overload]
    if all(value is None or isinstance(value, float) for value in values):
        return values.astype(np.float64)
    return text_cells([_unambiguous_text(value) for value in values])


def _unambiguous_text(value: Any) -> str:
    """Writes the float 1.234 as 1.2340, which no one could read as a thousand and more."""
    text = str(value) if isinstance(value, np.ndarray) else cell_text(value)
    return (
        f"{text}0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
    )


def parquet_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("[!._]*") if file.suffix.lower() in PARQUET)


def read_parquet(path: Path, max_rows: float) -> Iterator[Table]:
    """Reads a file, or a folder of them whose subfolders may be named `column=value`."""
    from pyarrow import ArrowException, dataset, types

    try:
        files = list(map(str, parquet_files(path))) if path.is_dir() else str(path)
        data = dataset.dataset(files, partitioning="hive", partition_base_dir=str(path))
        if not data.count_rows():
            raise UserError(f"{path} has a header and no rows under it.")
        check_rows(path, data.count_rows(), max_rows)
        nested = {field.name: "" for field in data.schema if types.is_nested(field.type)}
        notes, rows = [f"'{name}' holds lists or records, and is not used." for name in nested], 0
        size = max(1, CELLS_PER_CHUNK // len(data.schema))
        for batch in filter(len, data.to_batches(batch_size=size, use_threads=False)):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield replace(from_frame(frame.assign(**nested), str(path), rows + 1), notes=notes)
            rows += len(frame)
    except ArrowException:
        raise UserError(f"{path} is not a readable Parquet file. Save it again.") from None


def check_rows(path: Path, rows: int, limit: float) -> None:
    if rows > limit:
        raise UserError(f"{path} is over the limit of {limit:,} rows. Use a sample of it.")
