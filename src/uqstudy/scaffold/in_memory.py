"""Does what a study does for one method or the blend, without files, DVC or test rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from uqstudy.config.options import parse, suggest
from uqstudy.config.reserved import BASE, BLEND
from uqstudy.data.folds import assign_folds
from uqstudy.data.prepared import PARTS, Part, Prepared, Summary
from uqstudy.data.preparing import fit_schema
from uqstudy.data.settings import Split
from uqstudy.data.splitting import split_rows, stratified
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.errors import SettingError
from uqstudy.evaluation.blending import blend_by_fold, choose_blend
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.evaluation.validation_loss import validation_loss
from uqstudy.methods import METHODS
from uqstudy.models.blend import average
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.references import REFERENCES
from uqstudy.scaffold.pilot import recipe_for
from uqstudy.scaffold.presets import Raw
from uqstudy.shipping.export import Export
from uqstudy.study.run_config import RunConfig, errors_under_key
from uqstudy.study.settings import Settings

KINDS = [BLEND, *METHODS, *(kind for kind in REFERENCES if kind != "estimator")]


def fit_export(
    source: LabelledTable, method: Raw, blocks: Mapping[str, Raw], split: Split, seed: int
) -> Export:
    """`method` is a block with a `kind`. `blocks` overrides keys of the other blocks."""
    kind = method.get("kind")
    if kind not in KINDS:
        raise SettingError("method", f"unknown method {kind!r}. {suggest(kind, KINDS)}")
    data = _prepare(source, split, seed)
    raw = recipe_for(data, pilot=kind not in REFERENCES and "epochs" not in blocks["training"])
    raw |= {name: raw.get(name, {}) | own for name, own in blocks.items()}
    if kind != BLEND:
        raw["methods"] = {} if kind == BASE else {kind: raw["methods"].get(kind, {}) | method}
    settings = parse(Settings, raw | {"seed": seed, "repeats": data.folds})
    settings.evaluation.check_classes(source.classes)
    if settings.evaluation.group_column:
        raise SettingError(
            "evaluation.coverage_by", "can only be class here. A column takes a study."
        )
    rows, trained = StudyRows.of(data, settings.evaluation), _train(settings, data, kind)
    if kind == BLEND:
        losses = {key: validation_loss(rows.validation(own.models)) for key, own in trained.items()}
        by_fold: Any = blend_by_fold(
            choose_blend(losses), {k: own.models for k, own in trained.items()}
        )
    else:
        by_fold = trained[kind].models
    model = average(by_fold)
    return rows.export(kind, model, rows.calibrate(model, rows.validation(by_fold)))


def _prepare(source: LabelledTable, split: Split, seed: int) -> Prepared:
    """Unlike a study it accepts a class with fewer rows than folds, as scikit-learn's do."""
    y = source.labels(source.table, source.parse_options)
    rows = split_rows(len(y), split.shares(separate_test=True), stratified(y, seed))
    schema = fit_schema(source, rows["train"])
    everything = Part.of(schema.encode(source.table, source.parse_options), y)
    parts = {name: everything.take(rows[name]) for name in PARTS}
    folds = int(np.clip(len(rows["train"]) // 2, 2, split.folds or 2))
    parts["train"] = replace(parts["train"], fold=assign_folds(parts["train"].y, folds, seed))
    return Prepared(parts, schema, Summary(description="", split="", notes=[], folds=folds))


def _train(settings: Settings, data: Prepared, kind: str) -> dict[str, TrainedMethod]:
    trained: dict[str, TrainedMethod] = {}
    configs = settings.run_configs()
    for key, config in configs.items():
        with errors_under_key(key):
            if kind in (BLEND, key) and isinstance(config, RunConfig):
                base = trained.get(BASE) if config.starts_from(configs[BASE]) else None
                trained[key] = config.fit(data, base=base)
            elif kind in (BLEND, key):
                trained[key] = config.fit(data)
    return trained
