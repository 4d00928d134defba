"""Fits an export's calibration again from newly labelled rows, without any training."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqstudy.calibration.fitting import Validation, unfitted_calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.splitting import Index, by_group
from uqstudy.data.tables.table import Table
from uqstudy.errors import UserError
from uqstudy.files.export_folder import check_replaceable
from uqstudy.files.hashes import file_hash
from uqstudy.options import parse
from uqstudy.shipping.export import Export, Parent
from uqstudy.shipping.onnx.support import check_installed, check_segments
from uqstudy.shipping.profile import Profile
from uqstudy.shipping.reading import where_labels_are
from uqstudy.tasks.statistics import mean

MIN_ROWS, MAX_ROWS = 50, 50_000  # of more rows, a random sample is taken
TUNING_SHARE = 0.2  # of the rows fit the temperature, and the guarantees get the others


def recalibrate(
    old: Export, folder: Path, source: Path, given: ParseOptions, changes: Mapping[str, Any]
) -> tuple[Export, list[str], Table | Rows]:
    """Returns a new export, notes on the file, and some of its rows for `save_export`.

    `changes` are to the `evaluation` settings.
    """
    schema = old.metadata.inputs
    settings = parse(Evaluation, old.metadata.evaluation.model_dump() | dict(changes), "evaluation")
    settings.check_classes(schema.classes)
    if old.metadata.onnx:
        check_installed()
        check_segments(
            settings.segment_column, [n for n, role in schema.roles.items() if role == "category"]
        )
    export, tables = old.changed(evaluation=settings), list[Table]()
    reader = export.reader(given, labelled=True)
    needed = settings.model_copy(update={"report_by": []})

    def check(table: Table | None) -> None:
        needed.check_columns(table, schema.target)
        if table is not None:
            table.find(schema.target)
            tables[:] = tables or [table]

    reader.check = check

    rows = _labelled_sample(reader.read(source))
    if len(rows) < MIN_ROWS:
        where = where_labels_are(schema)
        raise UserError(
            f"{source} has {len(rows)} labelled rows, and recalibrating needs at least {MIN_ROWS} "
            f"with {where}. A few hundred give steady results."
            + "".join(f" {own}" for own in reader.notes)
        )
    if schema.target_range:  # the new labels overrule it
        low, high = schema.target_range
        ends = [
            None if low is None or rows.y.min() < low else low,
            None if high is None or rows.y.max() > high else high,
        ]
        export = export.changed(
            calibrator=export.metadata.calibrator.model_copy(update={"target_range": ends}),
            inputs=schema.model_copy(update={"target_range": ends}),
        )
    fresh = unfitted_calibrator(schema, settings, rows)
    renewed = ["segment_salt", *(["positive"] if changes.keys() & {"costs", "min_recall"} else [])]
    start = export.metadata.calibrator.model_copy(update={n: getattr(fresh, n) for n in renewed})
    export = calibrated_on(export.changed(calibrator=start), rows, old.metadata.calibrator.factor)
    parent = Parent(
        name=folder.resolve().name,
        hash=file_hash(folder / "data"),
        file=source.name,
        rows=len(rows),
    )
    notes = [*reader.notes, *old.group_notes]
    return export.changed(parent=parent), notes, tables[0] if tables else rows


def calibrated_on(export: Export, rows: Rows, known: float | None = None) -> Export:
    """The rows are in a random order. `known` is an earlier temperature."""
    tuning, testing = (export.held_out(rows.take(part)) for part in _divided(rows))
    validation = Validation([tuning], known=known)
    export = export.calibrated(validation, testing, more_rows="Add labelled rows")
    answers = export.task.answers(export.metadata.calibrator, *testing)
    nll = mean(answers.nll.numpy(), answers.rows.weight)
    known_nll = {"test_nll": nll if np.isfinite(nll) else None}
    profile = Profile.of(export.metadata.inputs, Rows.joined([tuning[1], testing[1]]))
    return export.changed(profile=profile.model_copy(update=known_nll))


def _divided(rows: Rows) -> tuple[Index, Index]:
    """The rows that fit the temperature, and those for the guarantees. Groups stay whole."""
    places, count = np.arange(len(rows)), round(TUNING_SHARE * len(rows))
    if rows.group is None:
        return places[:count], places[count:]
    others, taken = by_group(rows.group, seed=0)(places, count)
    if not len(others):
        raise UserError("All labelled rows are of one group. Recalibrating needs ten or more.")
    return taken, others


def check_destination(old: Path, new: Path) -> None:
    if new.resolve().is_relative_to(old.resolve()) or old.resolve().is_relative_to(new.resolve()):
        raise UserError(
            f"{new} overlaps the export {old}, which is never changed. Choose another folder."
        )
    check_replaceable(new)


def _labelled_sample(chunks: Iterable[Rows]) -> Rows:
    """Returns up to `MAX_ROWS` of the labelled rows, in a random order."""
    random, kept, keys = np.random.default_rng(0), list[Rows](), np.empty(0)
    for chunk in chunks:
        keys = np.append(keys, random.random(chunk.labelled.sum()))
        chosen = keys.argsort()[:MAX_ROWS]
        kept, keys = [Rows.joined([*kept, chunk.take(chunk.labelled)]).take(chosen)], keys[chosen]
    return kept[0]
