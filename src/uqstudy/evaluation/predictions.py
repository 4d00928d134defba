"""Writes every method's calibrated answer for every held-out row, as one Parquet file."""

import functools
import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from pyarrow.parquet import ParquetFile, ParquetWriter, read_table

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.evaluation.shipment import StudyRows, method_for
from uqstudy.files.cache import Cache, memo
from uqstudy.files.writing import atomic_write
from uqstudy.models.blend import average
from uqstudy.models.predictor import TrainedMethod
from uqstudy.options import BLEND
from uqstudy.runtime.workers import Workers
from uqstudy.shipping.export import Export

FILE = "predictions.parquet"
MAX_SUSPECTS = 10_000
LABELS = {"method": pa.string(), "repeat": pa.int32(), "split": pa.string(), "fold": pa.int32()}


def write_predictions(
    path: Path,
    results: Results,
    trained: Mapping[str, TrainedMethod],
    data: Prepared,
    cache: Cache,
    device: torch.device,
    workers: Workers,
) -> None:
    """Each method's part is kept under the version of its results."""
    root = cache.folder
    assert root
    rows = functools.cache(lambda: StudyRows.of(data, results.settings, cache))

    def write(key: str, folder: Path) -> None:
        method = method_for(key, results.blend, results.teacher, trained, data, cache)
        _write(folder / FILE, _tables(key, results.methods[key], method.on(device), rows()))

    def file_of(key: str) -> Path:
        version = cache.code, results.methods[key].version
        return memo(root / f"{key}.predictions", version, partial(write, key)) / FILE

    # The blend comes last and takes longest, so it starts first.
    files = workers.map(file_of, list(results.methods)[::-1])[::-1]
    parts = map(ParquetFile, files)
    _write(path, (part.read_row_group(n) for part in parts for n in range(part.num_row_groups)))


def suspect_labels(path: Path, method: str) -> dict[str, Any]:
    """The tenth of the written out-of-fold rows whose targets the method finds least likely."""
    wanted = [("method", "==", method), ("split", "in", ["out_of_fold", "validation"])]
    rows = read_table(path, filters=wanted).to_pandas().drop_duplicates("row")
    worst = rows.nlargest(min(MAX_SUSPECTS, math.ceil(len(rows) / 10)), "nll")
    answers = ["prediction", "confidence"] if "prediction" in rows else ["mean", "lower", "upper"]
    return {name: worst[name].to_numpy() for name in ("row", "target", *answers, "nll")}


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
    key: str, results: MethodResults, trained: TrainedMethod, rows: StudyRows
) -> Iterator[pa.Table]:
    """The blend is the average of its models, and so belongs to no one fold."""
    data, averaged, models = rows.data, results.kind == BLEND, trained.models
    folds = [
        n % len(data.plan.folds) if len(data.plan.folds) > 1 else None for n in range(len(models))
    ]
    for origin, model in enumerate(trained.stand_ins):
        export = rows.export(key, model, results.calibrator)
        yield from _answers((key, 0, "out_of_fold", origin), export, data.held_out_rows(origin))
    for number, (model, fold) in enumerate(
        () if trained.stand_ins else zip(models, folds, strict=True)
    ):
        repeat, split = 0 if averaged else number, "validation" if fold is None else "out_of_fold"
        export = rows.export(key, model, results.calibrators[repeat])
        yield from _answers((key, repeat, split, fold), export, data.validation_rows(number))
    for repeat, calibrator in enumerate(results.calibrators):
        export = rows.export(key, average(models) if averaged else models[repeat], calibrator)
        for split, own in {"calibration": data.calibration, "test": data.test}.items():
            yield from _answers(
                (key, repeat, split, None if averaged else folds[repeat]), export, own
            )


def _answers(labels: tuple[Any, ...], export: Export, rows: Rows) -> Iterator[pa.Table]:
    for answers in export.answers(rows):
        y, constants = answers.rows.y, zip(LABELS.items(), labels, strict=True)
        columns = {
            **{name: pa.repeat(pa.scalar(own, kind), len(y)) for (name, kind), own in constants},
            "row": answers.rows.number,
            "target": export.task.named(y),
            "nll": answers.nll.numpy(),
        }
        yield pa.table(columns | answers.columns())
