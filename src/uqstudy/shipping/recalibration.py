"""Fits an export's calibration again from newly labelled rows, and moves a forecast on to them."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqstudy.calibration.fitting import STEADY_TIMES, unfitted_calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import Validation
from uqstudy.data.groups import PASSING_AS_NEW, passing_as_new
from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.splitting import Index, by_group
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table
from uqstudy.errors import UserError
from uqstudy.files.export_folder import check_replaceable
from uqstudy.files.hashes import file_hash
from uqstudy.networks.tensor_schema import ExportSchema
from uqstudy.options import parse
from uqstudy.shipping.export import Export, Parent
from uqstudy.shipping.onnx.support import check_installed, check_segments
from uqstudy.shipping.profile import Profile
from uqstudy.shipping.reading import read_like, where_labels_are
from uqstudy.shipping.updating import is_forecast, moved, timed, with_new_series
from uqstudy.tasks.statistics import mean

MIN_ROWS, MAX_ROWS = 50, 50_000  # of more rows, a random sample is taken
LEAST_NEW = 0.1  # the share of rows with new groups that can set their bounds
VALIDATION_SHARE = 0.2  # of the rows fit the temperature, and the guarantees get the others


def recalibrate(
    old: Export, folder: Path, source: Path, given: ParseOptions, changes: Mapping[str, Any]
) -> tuple[Export, list[str], Table | Rows]:
    """Returns a new export, notes on the file, and some of its rows for `save_export`.

    `changes` are to the `evaluation` settings.
    """
    schema = old.metadata.inputs
    settings = parse(Evaluation, old.metadata.evaluation.model_dump() | dict(changes), "evaluation")
    settings.check_classes(schema.classes, schema.task)
    if old.metadata.onnx:
        check_installed()
        check_segments(
            settings.segment_column, [n for n, role in schema.roles.items() if role == "category"]
        )
    export = old.changed(evaluation=settings)
    tables: list[Table] = []
    if forecast := is_forecast(export):
        assert isinstance(schema, Schema)
        export = with_new_series(export, (table for table, _ in read_like(schema, source, given)))
    reader = export.reader(given, labelled=True)
    needed_settings = settings.model_copy(update={"report_by": []})

    def check(table: Table | None) -> None:
        needed_settings.check_columns(table, schema.target)
        if table is not None:
            for name in schema.targets or [schema.target]:
                table.find(name)
            tables[:] = tables or [table]

    reader.check = check

    rows = _labelled_sample(reader.read(source), sys.maxsize if forecast else MAX_ROWS)
    notes = [*reader.notes, *old.group_notes]
    export = _within_range(export, rows)
    if forecast:
        export, calibration_notes = _updated(export, rows, source, changes)
    else:
        _check_enough(rows, source, schema, notes)
        export, calibration_notes = _calibrated_again(export, rows, changes)
    parent = Parent(
        name=folder.resolve().name,
        hash=file_hash(folder / "data"),
        file=source.name,
        rows=len(rows),
    )
    return export.changed(parent=parent), notes + calibration_notes, tables[0] if tables else rows


def _check_enough(rows: Rows, source: Path, schema: ExportSchema, notes: list[str]) -> None:
    if len(rows) < MIN_ROWS:
        raise UserError(
            f"{source} has {len(rows)} labelled rows, and recalibrating needs at least {MIN_ROWS} "
            f"with {where_labels_are(schema)}. A few hundred give steady results."
            + "".join(f" {note}" for note in notes)
        )


def _updated(
    export: Export, rows: Rows, source: Path, changes: Mapping[str, Any]
) -> tuple[Export, list[str]]:
    """Moves a forecast on. Its bounds are set again only on errors at enough different times.

    Those are errors after the first third of the rows, so that a break before it widens nothing.
    """
    schema = export.metadata.inputs
    assert isinstance(schema, Schema)
    rows, notes = timed(rows, schema, str(source))
    assert rows.time is not None
    if not rows or export.model.moved(rows) is export.model:
        _check_enough(rows, source, schema, ["None is later than its series' last value."])
        notes.append("No row is later than its series' last value, so the forecast has not moved.")
        export, calibration_notes = _calibrated_again(export, rows.take(slice(MAX_ROWS)), changes)
        return export, notes + calibration_notes
    early = rows.time < np.quantile(rows.time, 1 / 3)
    later = rows.take(~early)
    export = moved(export, rows.take(early))
    assert later.time is not None
    if changes:
        _check_enough(later, source, schema, ["A forecast's earliest third does not count."])
    if changes or (len(later) >= MIN_ROWS and len(np.unique(later.time)) >= STEADY_TIMES):
        export, calibration_notes = _calibrated_again(export, later.take(slice(MAX_ROWS)), changes)
    else:
        calibration_notes = [
            f"The bounds are kept: new ones take {MIN_ROWS} rows at {STEADY_TIMES} times, after "
            "the earliest third."
        ]
    return moved(export, later), [
        *notes,
        "Each series now starts from its newest value.",
        *calibration_notes,
    ]


def _within_range(export: Export, rows: Rows) -> Export:
    """Drops any end of the target's range that the new labels pass."""
    schema = export.metadata.inputs
    if not (schema.target_range and rows):
        return export
    low, high = schema.target_range
    ends = [
        None if low is None or rows.y.min() < low else low,
        None if high is None or rows.y.max() > high else high,
    ]
    return export.changed(
        calibrator=export.metadata.calibrator.model_copy(update={"target_range": ends}),
        inputs=schema.model_copy(update={"target_range": ends}),
    )


def _calibrated_again(
    export: Export, rows: Rows, changes: Mapping[str, Any]
) -> tuple[Export, list[str]]:
    schema = export.metadata.inputs
    old = export.metadata.calibrator
    notes = []
    if old.for_new_groups and isinstance(schema, Schema) and rows.in_new_group.mean() < LEAST_NEW:
        rows = passing_as_new(rows, schema, np.arange(0, len(rows), round(1 / PASSING_AS_NEW)))
        notes.append(
            "Few rows have new groups, so their bounds are approximate: known ones stood in."
        )
    fresh = unfitted_calibrator(schema, export.metadata.evaluation, rows)
    renewed = ["segment_salt", *(["positive"] if changes.keys() & {"costs", "min_recall"} else [])]
    start = old.model_copy(update={name: getattr(fresh, name) for name in renewed})
    return calibrated_on(export.changed(calibrator=start), rows, old.factor), notes


def calibrated_on(export: Export, rows: Rows, known: float | None = None) -> Export:
    """Calibrates it on rows in a random order. `known` is an earlier temperature."""
    validation, calibration = (export.held_out(rows.take(part)) for part in _divided(rows))
    export = export.calibrated(
        Validation([validation], known=known), calibration, more_rows="Add labelled rows"
    )
    answers = export.task.answers(export.metadata.calibrator, *calibration)
    nll = mean(answers.nll.numpy(), answers.rows.weight)
    known_nll = {"test_nll": nll if np.isfinite(nll) else None}
    profile = Profile.of(export.metadata.inputs, Rows.joined([validation[1], calibration[1]]))
    return export.changed(profile=profile.model_copy(update=known_nll))


def _divided(rows: Rows) -> tuple[Index, Index]:
    """The rows that fit the temperature, and those for the guarantees. Groups stay whole."""
    places = np.arange(len(rows))
    count = round(VALIDATION_SHARE * len(rows))
    if rows.group is None:
        return places[:count], places[count:]
    for_guarantees, for_temperature = by_group(rows.group, seed=0)(places, count)
    if not len(for_guarantees):
        raise UserError("All labelled rows are of one group. Recalibrating needs ten or more.")
    return for_temperature, for_guarantees


def check_destination(old: Path, new: Path) -> None:
    if new.resolve().is_relative_to(old.resolve()) or old.resolve().is_relative_to(new.resolve()):
        raise UserError(
            f"{new} overlaps the export {old}, which is never changed. Choose another folder."
        )
    check_replaceable(new)


def _labelled_sample(chunks: Iterable[Rows], max_rows: int) -> Rows:
    """Returns up to so many of the labelled rows, in a random order."""
    random = np.random.default_rng(0)
    kept: list[Rows] = []
    keys = np.empty(0)
    for chunk in chunks:
        keys = np.append(keys, random.random(chunk.labelled.sum()))
        lowest_keys = keys.argsort()[:max_rows]
        kept = [Rows.joined([*kept, chunk.take(chunk.labelled)]).take(lowest_keys)]
        keys = keys[lowest_keys]
    return kept[0]
