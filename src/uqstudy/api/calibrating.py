"""`uqstudy.calibrate` makes an export of a model from Python."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uqstudy.api.examples import Examples, joined_for, keys_of, labelled_batches
from uqstudy.calibration.fitting import unfitted_calibrator
from uqstudy.calibration.novelty import NoveltyDetector
from uqstudy.calibration.settings import Evaluation
from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns.number import MAX_DISTANCE, NumberColumn
from uqstudy.data.tables.frames import from_frame
from uqstudy.data.tables.schema import Schema
from uqstudy.errors import SettingError
from uqstudy.models.network_model import Model, ModelSpec
from uqstudy.models.predictor import Predictor
from uqstudy.models.study_model import StudyModel
from uqstudy.models.unscaled import Unscaled, UnscaledSpec
from uqstudy.networks.containers import column_names
from uqstudy.networks.inputs import network_input
from uqstudy.networks.tensor_schema import ExportSchema, TensorSchema, checked_targets
from uqstudy.options import Seed, TaskName, checked, parse, plain, suggest
from uqstudy.shipping.export import Export, ExportMetadata
from uqstudy.shipping.profile import Profile
from uqstudy.shipping.reasons import MAX_COLUMNS
from uqstudy.shipping.recalibration import MAX_ROWS, MIN_ROWS, calibrated_on

SETTINGS = ("coverage_by", "costs", "min_recall", "max_error", "quantiles", "exceeds")


def calibrate(
    model: Model,
    data: Examples,
    coverage: float = 0.9,
    *,
    classes: Sequence[str] | None = None,
    ordered: bool = False,
    seed: int = 0,
    **evaluation: Any,
) -> Export:
    """Fits a temperature, the guarantees and a novelty detector, and returns them with the model.

    `data` is labelled rows that took no part in training or in any choice. `classes` names the
    classes, or several targets, in order. `ordered` says that the classes are grades. The other
    keywords are those of `evaluation` in `params.yaml`.
    """
    if isinstance(model, StudyModel):
        raise SettingError(
            "model", "is a study's. Run `uqstudy recalibrate` on the study's export."
        )
    if not isinstance(model, Model):
        raise SettingError("model", f"should come from fit, wrap or load. It is {model!r:.60}.")
    spec = model.spec
    names = _class_names(model.spec, classes)
    targets, names = (names or [], None) if spec.target.parts else ([], names)
    if checked(bool, ordered, "ordered") and not names:
        raise SettingError("ordered", "is for classes. Leave it out.")
    settings = _settings({"coverage": coverage, **evaluation}, names, spec.target.task)
    generator = np.random.default_rng(checked(Seed, seed, "seed"))
    columns = spec.inputs.columns or column_names(data)
    x, labels = joined_for(spec.inputs, labelled_batches(data, "data", columns), "data")
    y = checked_targets(labels, len(x), spec.target.task, len(names or ()), "data", len(targets))
    seen_in_training = model.seen.among(keys_of(x), len(x))
    notes = []
    if seen_in_training.any():
        notes.append(f"{seen_in_training.sum():,} rows that the model trained on are left out.")
    usable = np.flatnonzero(Rows.of(y, y).labelled & ~seen_in_training)
    positions = generator.permutation(usable)[:MAX_ROWS]
    if len(positions) < MIN_ROWS:
        problem = f"has {len(positions)} labelled rows, and calibrating needs at least {MIN_ROWS}."
        raise SettingError(
            "data", " ".join([problem, "A few hundred give steady results.", *notes])
        )
    x = spec.inputs.cast(x[positions])
    y = y[positions]

    predictor: Predictor = model
    schema: ExportSchema
    if _is_a_table(spec):
        frame = pd.DataFrame(
            network_input(x).double().numpy(), columns=[name.strip() for name in columns] or None
        )
        frame = frame if columns else frame.add_prefix("x")
        schema, predictor = _as_table(model, frame, names, targets)
        rows = features = replace(schema.read_frame(frame), y=y)
    else:
        schema = TensorSchema(
            inputs=spec.inputs, task=spec.target.task, classes=names, targets=targets
        )
        rows = Rows.of(x.numpy(), y)
        features = replace(rows, x=model.predict_with_features(rows)[1])
    schema = schema.model_copy(update={"ordered": ordered})
    detector, novelty = NoveltyDetector.cross_fitted(features, schema)
    rows = replace(rows, novelty=novelty)
    metadata = ExportMetadata(
        method=spec.method.kind,
        inputs=schema,
        calibrator=unfitted_calibrator(schema, settings, rows),
        evaluation=settings,
        profile=Profile.of(schema, rows),
        takes_arrays=True,
        scales_bytes=spec.inputs.pixels is None,
    )
    export = calibrated_on(Export(metadata, predictor, detector, model.seen), rows)
    for note in [*notes, *export.warnings]:
        warnings.warn(note, stacklevel=2)
    return export


def _class_names(spec: ModelSpec, class_names: Sequence[str] | None) -> list[str] | None:
    count = spec.target.classes or len(spec.target.parts)
    if class_names is None:
        return [f"y{place}" if spec.target.parts else str(place) for place in range(count)] or None
    names = list(map(str, checked(list[str | int], class_names, "classes")))
    if len(set(names)) != len(names) or len(names) != count:
        problem = f"should be {count} different names, one for each of the model's classes."
        raise SettingError("classes", f"{problem} It is {names!r:.60}.")
    return names or None


def _settings(keywords: dict[str, Any], classes: list[str] | None, task: TaskName) -> Evaluation:
    for key in keywords.keys() - {"coverage", *SETTINGS}:
        raise SettingError(key, f"calibrate has no such argument. {suggest(key, SETTINGS)}")
    settings = parse(Evaluation, plain(keywords))
    if name := settings.segment_column:
        raise SettingError("coverage_by", f"can only be 'class' here. It is {name!r}.")
    try:
        settings.check_classes(classes, task)
    except SettingError as error:
        raise SettingError(error.key.removeprefix("evaluation."), error.problem) from None
    return settings


def _is_a_table(spec: ModelSpec) -> bool:
    inputs = spec.inputs
    numbers = len(inputs.shape) == 1 and not (inputs.tokens or inputs.categories)
    return numbers and inputs.pixels != "scaled" and inputs.shape[0] <= MAX_COLUMNS


def _as_table(
    model: Model, frame: pd.DataFrame, classes: list[str] | None, targets: list[str]
) -> tuple[Schema, Predictor]:
    """Rows of numbers become a table's columns, so that they get all of a table's checks."""
    table = from_frame(frame, "data")
    columns = []
    for name in frame:
        column = NumberColumn.fit(name, table, ParseOptions())
        # With powers of two, whole numbers such as a category's code come back exactly.
        scale = 2.0 ** round(math.log2(column.scale))
        centre = round(16 * column.centre / scale) * scale / 16
        column = column.model_copy(
            update={"centre": centre, "scale": scale, "soft_limit": MAX_DISTANCE}
        )
        columns.append(column.model_copy(update=column.extent(frame[name].to_numpy())))
    target = "y"
    while target in table:
        target += "_"
    for name in targets:
        if name in table:
            raise SettingError("classes", f"'{name}' is an input's name. Give the targets others.")
    schema = Schema(
        target=targets[0] if targets else target,
        targets=targets,
        classes=classes,
        counts=model.spec.target.task == "count",
        labels=model.spec.target.task == "labels",
        columns=list(columns),
        identifiers=[],
        separator=None,
        parse_options=ParseOptions(),
        file_columns=[*frame, *(targets or [target])],
    )
    centres = [column.centre for column in columns]
    scales = [column.scale for column in columns]
    return schema, Unscaled(UnscaledSpec(centres=centres, scales=scales), model)
