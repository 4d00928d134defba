"""Reads typed columns: pandas data frames and Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uqstudy.data.tables.header import (
    CELLS_PER_CHUNK,
)
from uqstudy.data.tables.table import Cells, Table, cell_text, check_unique_names, text_cells
from uqstudy.errors import UserError


def from_frame(frame: Any, source: str, first_row: int = 1) -> Table:
    """A pandas data frame as a table."""
    names = [str(name).strip() for name in frame.columns]
    check_unique_names(names, source)
    columns = {name: _cells(column) for name, (_, column) in zip(names, frame.items(), strict=True)}
    return Table(source, columns, np.arange(len(frame)) + first_row)


def _cells(column: Any) -> Cells:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return np.asarray(column.array)
    values = column.to_numpy(object, na_value=None)
    if all(value is None or isinstance(value, float) for value in values):
        return values.astype(np.float64)
    return text_cells([_unambiguous_text(value) for value in values])


def _unambiguous_text(value: Any) -> str:
    """Writes the float 1.234 as 1.2340, which no one could read as a thousand and more."""
    text = cell_text(value)
    return (
        f"{text}0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
    )


def read_parquet(path: Path) -> Iterator[Table]:
    from pyarrow import ArrowException, parquet

    try:
        file, rows = parquet.ParquetFile(path), 0
        if not file.metadata.num_rows:
            raise UserError(f"{path} has a header and no rows under it.")
        for batch in file.iter_batches(max(1, CELLS_PER_CHUNK // file.metadata.num_columns)):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield from_frame(frame, str(path), rows + 1)
            rows += len(frame)
    except ArrowException:
        raise UserError(f"{path} is not a readable Parquet file. Save it again.") from None
