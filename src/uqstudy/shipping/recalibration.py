"""Fits an export's calibration again from newly labelled rows, without any training."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqstudy.calibration.fitting import CalibrationRows, fit_calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import Validation
from uqstudy.config.options import parse
from uqstudy.data.rows import EncodedRows
from uqstudy.data.settings import ParseOptions
from uqstudy.errors import UserError
from uqstudy.files.export_folder import check_replaceable
from uqstudy.files.fingerprint import file_fingerprint
from uqstudy.novelty.detector import NoveltyDetector
from uqstudy.shipping.export import Export, Parent
from uqstudy.shipping.new_data import NewRows, read_new
from uqstudy.shipping.profile import Profile

MIN_ROWS, MAX_ROWS = 50, 50_000  # of more rows, a random sample is taken
TUNING_SHARE = 0.2  # of the rows fit the temperature, and the guarantees get the others


def recalibrate(
    export: Export, folder: Path, source: Path, given: ParseOptions, changes: Mapping[str, Any]
) -> Export:
    """Returns a new export. `folder` is where the old one is, and `changes` are to `evaluation`."""
    old, schema = export.metadata, export.metadata.inputs
    before = old.evaluation or Evaluation(
        coverage=old.calibrator.coverage, max_error=old.calibrator.max_error
    )
    settings = parse(Evaluation, before.model_dump() | dict(changes), "evaluation")
    settings.check_classes(schema.classes)
    rows, y = _labelled_sample(
        export, read_new(export, source, given, True, settings.group_column), source
    )
    if settings.group_column and rows.group is None:
        raise UserError(
            f"{source} has no column '{settings.group_column}', which coverage_by names."
        )
    # An export from before there were detectors has no training rows to fit one on.
    export = replace(export, detector=export.detector or NoveltyDetector.fit(rows.x, schema))
    context, cut = export.context(rows), round(TUNING_SHARE * len(y))
    tuning, held_out = (
        CalibrationRows(
            export.model.predict(rows.x[own]), torch.from_numpy(y[own]), context.take(own)
        )
        for own in (slice(cut), slice(cut, None))
    )
    calibrator = fit_calibrator(
        Validation([(tuning.predictive, tuning.y)]),
        held_out,
        settings,
        classes=schema.classes,
        target_range=schema.target_range,
    )
    notes = [
        note.replace("Raise data.split.calibration", "Add labelled rows")
        for note in calibrator.notes
    ]
    assert context.novelty is not None
    nll = -calibrator.calibrate(held_out.predictive).log_prob(held_out.y).mean()
    profile = Profile.of(schema, rows.x, rows.status, context.novelty)
    parent = Parent(
        name=folder.resolve().name,
        hash=file_fingerprint(folder / "data"),
        file=source.name,
        rows=len(y),
    )
    metadata = {
        "calibrator": calibrator.model_copy(update={"notes": notes}),
        "evaluation": settings,
        "profile": profile.model_copy(update={"test_nll": float(nll) if nll.isfinite() else None}),
        "unusual_shares": (rows.status > 0).mean(0).tolist(),
        "parent": parent,
    }
    return replace(export, metadata=old.model_copy(update=metadata))


def check_destination(old: Path, new: Path) -> None:
    if new.resolve().is_relative_to(old.resolve()) or old.resolve().is_relative_to(new.resolve()):
        raise UserError(
            f"{new} overlaps the export {old}, which is never changed. Choose another folder."
        )
    check_replaceable(new)


def _labelled_sample(
    export: Export, chunks: Iterable[NewRows], source: Path
) -> tuple[EncodedRows, NDArray[Any]]:
    """Returns up to `MAX_ROWS` of the labelled rows, in a random order."""
    schema, random = export.metadata.inputs, np.random.default_rng(0)
    kept: dict[str, NDArray[Any]] = {}
    for chunk in chunks:
        if chunk.y is None:
            what = f"column '{schema.target}'" if chunk.table else "folder named after a class"
            raise UserError(f"{source} has no {what}, and recalibrating needs the true targets.")
        labelled, y = chunk.labelled(bool(schema.classes))
        _, x, status, group = chunk.rows.take(labelled)
        fresh = {"x": x, "status": status, "y": y, "key": random.random(len(y))}
        fresh |= {} if group is None else {"group": group}
        joined = {n: np.concatenate([kept[n], own]) if kept else own for n, own in fresh.items()}
        chosen = joined["key"].argsort()[:MAX_ROWS]
        kept = {name: own[chosen] for name, own in joined.items()}
    if len(kept["y"]) < MIN_ROWS:
        raise UserError(
            f"{source} has {len(kept['y'])} labelled rows, and recalibrating needs at least "
            f"{MIN_ROWS}. A few hundred give steady results."
        )
    return EncodedRows({}, kept["x"], kept["status"], kept.get("group")), kept["y"]
