"""Drafts a study's settings from the user's data, and tries them before anything is written."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from uqstudy.calibration.fitting import STEADY_GROUPS
from uqstudy.calibration.settings import BY_CLASS
from uqstudy.data.encoders.encoder import DEFAULTS, Modality, find_encoder
from uqstudy.data.images import cifar
from uqstudy.data.images.decoding import opened, pixels_of
from uqstudy.data.images.folders import read_folder
from uqstudy.data.images.preparing import kept_classes
from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import find_copies, prepare, read_source, split_table, text_columns
from uqstudy.data.settings import DataSettings, Split
from uqstudy.data.splitting import MIN_TIMES, most_folds
from uqstudy.data.structure import find_group, find_time
from uqstudy.data.tables.labelled import MIN_ROWS, LabelledTable, describe_columns
from uqstudy.data.tables.roles import FREE_TEXT, InferredRole, parse_ordered
from uqstudy.data.tables.table import Table, distinct
from uqstudy.errors import SettingError, UserError, existing
from uqstudy.options import AUTO, BASE, parse, suggest
from uqstudy.study.layout import RAW
from uqstudy.study.presets import (
    EXAMPLES,
    WITH_BLEND,
    Raw,
    for_features,
    for_images,
    for_table,
    methods_for_table,
    split_for_table,
)
from uqstudy.study.run_config import train
from uqstudy.study.settings import Settings
from uqstudy.tasks.statistics import independent_units
from uqstudy.training.history import LossCurve

MIN_FOLDS = 3  # with two, each model would train on only half of the rows
STRUCTURE, NONE = ("group", "time"), "none"
FOR_EACH_CLASS: Raw = {"evaluation": {"coverage_by": BY_CLASS}}
COLUMNS_LISTED = 60
IMAGES_SAMPLED = 100
LARGEST_CHOSEN = 64  # pixels; larger images are slow on a CPU
SMALL = 5000  # rows, up to which the pilot averages three folds and questions periodic features
MIN_EPOCHS, EPOCHS_PER_BEST = 12, 4
# Validation NLLs of the standardised target. They mean errors of about 5% and 3% of its sd.
LITTLE_NOISE, ALMOST_NO_NOISE = -1.5, -2.0


@dataclass(frozen=True)
class Draft:
    settings: Settings
    copies: dict[Path, Path]  # the user's files, by their place in the study
    summary: list[str]


def from_example(name: str, data: Raw | None = None) -> Draft:
    if name not in EXAMPLES:
        raise UserError(f"--example: unknown example '{name}'. {suggest(name, EXAMPLES)}")
    block = {"source": name, **EXAMPLES[name].get("data", {}), **(data or {})}
    if "path" in block and name != "cifar10":
        raise UserError(f"The example {name} has its own data. Leave out --data or --example.")
    if "path" in block:
        return from_images(block | {"source": "images"}, EXAMPLES[name])
    if name == "cifar10" and "encoder" in block:
        requested = _with_encoder(parse(DataSettings, block, "data"))
        return _draft(requested, {}, for_features(45_000, cifar.CLASSES) | {"repeats": 3}, [])
    return _draft(parse(DataSettings, block, "data"), {}, EXAMPLES[name], [])


def from_table(given: Raw) -> Draft:
    """`given` holds the keys of the `data` block that the user has answered."""
    named = {key: own for key, own in given.items() if key not in STRUCTURE or own != NONE}
    requested = _with_encoder(parse(DataSettings, {"source": "table", **named}, "data"))
    source, requested, reasons = with_structure(
        read_source(requested), requested, set(given) - set(named)
    )
    found, preset, notes = table_recipe(source, requested)
    warnings = [f"Warning: {note}" for note in notes]
    if any(own == InferredRole("ignored", FREE_TEXT) for own in source.inferred_roles.values()):
        warnings.append("Free text is ignored. To use it, run init with --encoder auto.")
    return _draft(
        requested,
        found,
        preset,
        [
            *_summary(source),
            *(f"{own} To undo that, pass --{key} none." for key, own in reasons.items()),
            *warnings,
        ],
    )


def with_structure(
    source: LabelledTable, requested: DataSettings, turned_off: Collection[str]
) -> tuple[LabelledTable, DataSettings, dict[str, str]]:
    """Looks for the `group` and the `time` that the user has neither named nor `turned_off`.

    Returns the table and the settings with what it found, and a sentence on each, by that key.
    """
    y, table = source.labels(source.table, source.parse_options), source.table
    spared = {table.find(name) for name, role in requested.columns.items() if role != "date"}
    found: Raw = {"group_copies": "group" not in turned_off}
    reasons, time = {}, requested.time
    if not (time or requested.group or "time" in turned_off) and (
        own := find_time(source, y, spared)
    ):
        found["time"] = time = own.column
        reasons["time"] = f"The rows are split by time, on '{own.column}', because {own.reason}."
    if not requested.group and "group" not in turned_off:
        own = find_group(source, y, spared | {time or ""})
        if own and not (
            time and _recurs(table, own.column, parse_ordered(table, time, source.parse_options))
        ):
            found["group"] = own.column
            reasons["group"] = (
                f"'{own.column}' groups the rows, because {own.reason}. It is no input, and the "
                "results are for new groups."
            )
    requested = requested.model_copy(update=found)
    described = describe_columns(table, source.target, source.classes, requested)
    source = replace(described, held_out=source.held_out)
    if not (requested.group or time) and (copies := find_copies(source, y, requested)) is not None:
        share = (np.bincount(copies)[copies] > 1).mean()
        reasons["group"] = (
            f"{share:.0%} of the rows have a copy or a near copy, which stays in their part."
        )
    return source, requested, reasons


def _recurs(table: Table, name: str, times: NDArray[Any]) -> bool:
    """Whether the latest rows mostly share the column's values with earlier ones, as shops do."""
    index, late = distinct(table[name])[1], times > np.quantile(times, 0.8)
    return bool(np.isin(index[late], index[~late]).mean() > 0.7) if late.any() else False


def table_recipe(
    source: LabelledTable,
    requested: DataSettings,
    split: Raw | None = None,
    seed: int = 0,
    pilot: bool = True,
) -> tuple[Raw, Raw, list[str]]:
    """Returns the keys of `data` that the table settles, the other blocks, and any warnings.

    `split` holds the keys of `data.split` that the user has chosen.
    """
    y = source.labels(source.table, source.parse_options)
    chosen, notes = _split_for(source, y, requested, split or {}, seed)
    if requested.encoder:  # there is no pilot, which would have to wait for the features
        text_columns(source)
        recipe, notes = for_features(round(0.7 * len(y)), source.classes), notes + source.notes
    else:
        data = prepare(requested.model_copy(update={"split": chosen}), seed, source)
        recipe, notes = recipe_for(data, pilot), notes + data.summary.notes
        y = np.append(y, data.test.y)

    preset = {
        **recipe,
        **WITH_BLEND,
        **(FOR_EACH_CLASS if source.classes else {}),
        "repeats": 3 if requested.time else chosen.folds or 3,
        "export": {"refit": not requested.test_path},  # which is there to be kept apart
    }
    found: Raw = {
        "target": source.target,
        "task": source.task,
        "columns": source.roles,
        "split": chosen,
    }
    if source.classes and source.target in map(source.table.find, requested.columns):
        found["columns"] = source.roles | {source.target: "category"}  # keeps its spellings apart
    if not source.classes and y.min() >= 0:
        found["target_range"] = [0, None]
    return found, preset, notes


def _with_encoder(requested: DataSettings) -> DataSettings:
    """Resolves `auto`, fetches the encoder, and pins its revision."""
    if not requested.encoder:
        return requested
    modality: Modality = "images" if requested.of_images else "text"
    name = DEFAULTS[modality] if requested.encoder == AUTO else requested.encoder
    revision = find_encoder(name, None, modality).revision
    return requested.model_copy(update={"encoder": name, "encoder_revision": revision})


def _split_for(
    source: LabelledTable, y: NDArray[Any], requested: DataSettings, chosen: Raw, seed: int
) -> tuple[Split, list[str]]:
    """Returns the split, with as many folds as the rows allow, and a note if they allow none."""
    spare = {} if len(y) >= MIN_ROWS else {"calibration": 0.0}
    holdout = parse(Split, spare | chosen | {"folds": None}, "data.split")
    if requested.time:
        times = len(np.unique(parse_ordered(source.table, requested.time, source.parse_options)))
        rolling = {"folds": 5, "calibration": 0.0} | chosen
        return (parse(Split, rolling, "data.split") if times >= MIN_TIMES else holdout), []
    split = parse(Split, split_for_table(len(y)) | chosen, "data.split")
    _, index, keys = split_table(source, y, requested.model_copy(update={"split": split}), seed)
    pool, wanted = index["train"], split.folds or MIN_FOLDS
    most, reason = most_folds(y[pool], source.classes, keys["group"][pool] if keys else None)
    if (
        keys
        and "calibration" not in chosen
        and independent_units(keys["group"][index["calibration"]]) < STEADY_GROUPS
        and split.calibration
    ):
        return _split_for(source, y, requested, chosen | {"calibration": 0.0}, seed)
    if most < min(MIN_FOLDS, wanted):
        return holdout, [f"The study uses validation rows and no folds, because {reason}."]
    return split.model_copy(update={"folds": min(most, wanted)}), []


def from_images(given: Raw, preset: Raw | None = None) -> Draft:
    """Looks at a sample. Reading every image is left to the `prepare` stage."""
    requested = _with_encoder(parse(DataSettings, {"source": "images", **given}, "data"))
    folder = read_folder(
        Path(requested.path), Path(requested.test_path) if requested.test_path else None
    )
    classes = kept_classes(folder.train, requested)
    files = [file for name in classes for file in folder.train[name]]
    size, channels = _typical_size_and_channels(files[:: 1 + len(files) // IMAGES_SAMPLED])
    rows = round(len(files) * (1 - sum(requested.split.shares(bool(folder.test)).values())))
    tests = f", and {sum(map(len, folder.test.values())):,} to test on" if folder.test else ""
    summary = f"{requested.path}: {len(files):,} images of {len(classes)} classes{tests}."
    if requested.encoder:
        split = Split(**split_for_table(len(files)))
        fewest = min(len(folder.train[name]) for name in classes)
        split = split if fewest >= 2 * (split.folds or 0) else Split()
        preset = for_features(rows, classes) | {"repeats": split.folds or 3}
        return _draft(requested, {"split": split}, preset, [summary])
    summary += (
        f" They will be read in {'grey' if channels == 1 else 'colour'} at {size} × {size} pixels."
    )
    if channels == 3:
        summary += "\nFor photos, run init with --encoder auto: it is far more accurate."
    found = {"image_size": size, "channels": channels}
    return _draft(requested, found, preset or for_images(rows, size), [summary])


def _typical_size_and_channels(files: list[Path]) -> tuple[int, int]:
    sides, colourful = [], False
    for file in files:
        with suppress(UserError), opened(file) as image:
            colourful |= bool(np.ptp(pixels_of(image, 16, 3), axis=0).max() > 8)
            sides.append(math.sqrt(image.width * image.height))
    return max(8, min(LARGEST_CHOSEN, round(median(sides or [0])))), 3 if colourful else 1


def _draft(requested: DataSettings, found: Raw, preset: Raw, summary: list[str]) -> Draft:
    copies: dict[Path, Path] = {}
    block = requested.model_dump() | found
    local = requested.encoder if requested.encoder and not requested.encoder_revision else None
    for key, path in (requested.files() | ({"encoder": local} if local else {})).items():
        source = existing(path)
        name = source.resolve().name if source.is_dir() else source.name
        place = RAW / (f"{key}_{name}" if RAW / name in copies else name)
        block[key], copies[place] = place.as_posix(), source
    classes = FOR_EACH_CLASS if requested.known_task() == "classification" else {}
    return Draft(parse(Settings, classes | preset | {"data": block}), copies, summary)


def _summary(data: LabelledTable) -> list[str]:
    task = f"{data.task}, {len(data.classes)} classes" if data.classes else data.task
    rows = [(name, guess.role, guess.reason) for name, guess in data.inferred_roles.items()]
    unlisted = len(rows) - COLUMNS_LISTED
    return [
        f"{data.table.source}: {len(data.table):,} rows. Target '{data.target}': {task}.\n",
        tabulate(rows[:COLUMNS_LISTED], ("Column", "Role", "Why"), disable_numparse=True),
        *([f"... and {unlisted:,} more."] if unlisted > 0 else []),
        "\nCorrect any of this under `data` in params.yaml.",
    ]


def recipe_for(data: Prepared, pilot: bool = True) -> Raw:
    """Returns the `network`, `training` and `methods` blocks for a table.

    A table's size does not tell how long to train: a noisy one overfits within a few epochs. So the
    `pilot` trains the base network once or twice, on training and validation rows only.
    """
    rows = len(data.plan.folds[0].train)
    numbers = data.pool.x.shape[1] - len(data.schema.category_sizes)
    recipe = for_table(rows, numbers, real=not data.schema.classes)
    recipe = _adapt(recipe, data) if pilot else recipe
    return recipe | {"methods": methods_for_table(rows, recipe)}


def _adapt(recipe: Raw, data: Prepared) -> Raw:
    """Takes and returns the `network` and `training` blocks."""
    rows, networks = data.counts["train"], [recipe["network"]]
    if rows <= SMALL and recipe["network"]["periodic"]:
        networks.append(recipe["network"] | {"periodic": 0})
    try:
        curves = [_learning_curve(recipe | {"network": own}, data) for own in networks]
    except SettingError:  # it diverged, which the study will report with its remedy
        return recipe
    network, curve = min(
        zip(networks, curves, strict=True), key=lambda pair: min(pair[1].validation)
    )
    epochs = len(curve.validation)
    best = 1 + int(np.argmin(curve.validation))
    loss = min(curve.validation)
    changes: Raw = {"epochs": min(epochs, max(MIN_EPOCHS, EPOCHS_PER_BEST * best))}
    if not data.schema.classes and best > 0.7 * epochs and loss < LITTLE_NOISE:
        changes["weight_decay"] = 0.003
        if loss < ALMOST_NO_NOISE and rows > 2000:
            changes["optimizer"] = "muon"  # slower steps, but it reaches a much smaller error
    return {"network": network, "training": recipe["training"] | changes}


def _learning_curve(recipe: Raw, data: Prepared) -> LossCurve:
    repeats = 3 if data.counts["train"] <= SMALL else 1
    config = parse(Settings, recipe | {"repeats": repeats}).run_configs()[BASE]
    return train(config, data).history.curves[0]
