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
    return text_cells([cell_text(value) for value in column.to_numpy(object, na_value=None)])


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
