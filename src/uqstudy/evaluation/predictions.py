"""Writes every method's calibrated answer for every held-out row, as one Parquet file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.study_rows import Rows, StudyRows
from uqstudy.files.writing import atomic_write
from uqstudy.models.predictor import Predictor
from uqstudy.shipping.answers import answer_columns

ROWS_PER_CHUNK = 8192


def write_predictions(
    path: Path,
    key: str,
    models: Sequence[Predictor],
    fold_models: Sequence[Predictor],
    calibrators: Sequence[Calibrator],
    rows: StudyRows,
) -> None:
    """Writes one method's answers. There is a calibrator for each of its `models`."""
    _write(path, _tables(key, models, fold_models, calibrators, rows))


def join_predictions(path: Path, files: Iterable[Path]) -> None:
    parts = map(ParquetFile, files)
    _write(path, (own.read_row_group(n) for own in parts for n in range(own.num_row_groups)))


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with (
        atomic_write(path) as draft,
        ParquetWriter(draft, first.schema, use_dictionary=repeating) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(table)


def _tables(
    key: str,
    models: Sequence[Predictor],
    fold_models: Sequence[Predictor],
    calibrators: Sequence[Calibrator],
    rows: StudyRows,
) -> Iterator[pa.Table]:
    data, averaged = rows.data, len(fold_models) > len(models)  # an average belongs to no one fold

    def fold_of(repeat: int) -> int | None:
        return repeat % data.folds if data.folds else None

    for repeat, model in enumerate(fold_models if averaged else models):
        own = 0 if averaged else repeat
        labels = key, own, "out_of_fold" if data.folds else "validation", fold_of(repeat)
        yield from _answers(labels, model, calibrators[own], rows.validation_rows(repeat), data)
    for repeat, (model, calibrator) in enumerate(zip(models, calibrators, strict=True)):
        for split in ("calibration", "test"):
            labels = key, repeat, split, None if averaged else fold_of(repeat)
            yield from _answers(labels, model, calibrator, rows.parts[split], data)


def _answers(
    labels: tuple[str, int, str, int | None],
    model: Predictor,
    calibrator: Calibrator,
    rows: Rows,
    data: Prepared,
) -> Iterator[pa.Table]:
    classes, types = data.schema.classes, (pa.string(), pa.int32(), pa.string(), pa.int32())
    for chunk in rows.chunks(ROWS_PER_CHUNK):
        predictive, y = chunk.predict(model)
        predictive = calibrator.calibrate(predictive)
        constant = (
            pa.repeat(pa.scalar(label, kind), len(y))
            for label, kind in zip(labels, types, strict=True)
        )
        columns = {
            **dict(zip(("method", "repeat", "split", "fold"), constant, strict=True)),
            "row": chunk.part.row,
            "target": np.array(classes, dtype=object)[chunk.part.y] if classes else chunk.part.y,
            "nll": -predictive.log_prob(y).numpy(),
            **answer_columns(predictive, calibrator, classes, chunk.context),
        }
        yield pa.table(columns)
