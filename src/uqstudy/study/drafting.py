"""Drafts a study's settings from the user's data, and tries them before anything is written."""

import math
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from uqstudy.calibration.fitting import STEADY_GROUPS
from uqstudy.calibration.settings import BY_CLASS
from uqstudy.data.audit import far_from_the_rest
from uqstudy.data.encoders.encoder import DEFAULTS, Modality, find_encoder
from uqstudy.data.images import cifar
from uqstudy.data.images.decoding import opened, pixels_of
from uqstudy.data.images.folders import read_folder
from uqstudy.data.images.preparing import kept_classes
from uqstudy.data.preparing import prepare, read_source, split_table, text_columns
from uqstudy.data.settings import DataSettings, Split
from uqstudy.data.splitting import MIN_TIMES, most_folds
from uqstudy.data.tables.labelled import MIN_ROWS, LabelledTable
from uqstudy.data.tables.roles import FREE_TEXT, InferredRole, parse_ordered
from uqstudy.data.tables.table import cell_text, rows_named
from uqstudy.data.ties import is_often_zero
from uqstudy.distributions.target import Target
from uqstudy.errors import UserError, existing
from uqstudy.models.shapes import target_of
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import AUTO, HELD_OUT, KEY_PATTERN, listed, parse, suggest
from uqstudy.study.layout import RAW
from uqstudy.study.presets import (
    EXAMPLES,
    WITH_BLEND,
    Raw,
    for_features,
    for_images,
    for_table,
    share_to_test,
    split_for_table,
)
from uqstudy.study.settings import Settings
from uqstudy.study.structure import with_counts, with_structure
from uqstudy.study.timing.budget import estimate, within
from uqstudy.study.timing.duration import in_words
from uqstudy.study.timing.work import Size
from uqstudy.tasks.statistics import independent_units

MIN_FOLDS = 3  # with two, each model would train on only half of the rows
STRUCTURE, NONE = ("group", "time"), "none"
FOR_TASK: dict[str | None, Raw] = {
    "classification": {"evaluation": {"coverage_by": BY_CLASS}},
    # Nearly all of a rare count's loss is noise, so 1% of it may be much of what a model can gain.
    "count": {"evaluation": {"tolerance": 0.001}},
}
FEATURES = InputSpec(shape=[384])  # of the default encoders
COLUMNS_LISTED = 60
IMAGES_SAMPLED = 100
LARGEST_CHOSEN = 64  # pixels; larger images are slow on a CPU


@dataclass(frozen=True)
class Draft:
    settings: Settings
    copies: dict[Path, Path]  # the user's files, by their place in the study
    summary: list[str]
    size: Size  # from which its duration is estimated


def timed(draft: Draft, minutes: float | None) -> Draft:
    """Fits the draft into any budget, and adds to its summary how long it will take."""
    settings, lines = draft.settings, list[str]()
    if minutes is not None:
        settings, changes = within(minutes, settings, draft.size)
        lines = [f"To take about {minutes:g} min, params.yaml has:", *changes] if changes else []
    seconds = in_words(estimate(settings, draft.size))
    embedding = ", after the encoder has read every row" if settings.data.encoder else ""
    advice = " To set its time, run init with --minutes." if minutes is None else ""
    duration = f"The study will take about {seconds} on this CPU{embedding}.{advice}"
    summary = [*draft.summary, *filter(None, ["\n  ".join(lines)]), duration]
    return replace(draft, settings=settings, summary=summary)


def named_by_stem(paths: list[str]) -> str | dict[str, str]:
    """The value of `data.unfamiliar_path` for these paths."""
    named: dict[str, str] = {}
    for place, path in enumerate(dict.fromkeys(paths), 1):
        name = re.sub(r"[^A-Za-z0-9]+", "_", Path(path).stem)
        usable = re.fullmatch(KEY_PATTERN, name) and name not in (*named, HELD_OUT)
        named[name if usable else f"set-{place}"] = path
    return named if len(named) > 1 else paths[0]


def from_example(name: str, data: Raw | None = None) -> Draft:
    if name not in EXAMPLES:
        raise UserError(f"--example: unknown example '{name}'. {suggest(name, EXAMPLES)}")
    block = {"source": name, **EXAMPLES[name].get("data", {}), **(data or {})}
    if "path" in block and name != "cifar10":
        raise UserError(f"The example {name} has its own data. Leave out --data or --example.")
    if "path" in block:
        return from_images(block | {"source": "images"}, EXAMPLES[name])
    requested = parse(DataSettings, block, "data")
    if name != "cifar10":
        return _draft(requested, {}, EXAMPLES[name], [], Size.of(prepare(requested, 0), False))
    size = Size(50_000, 10_000, Target(classes=len(cifar.CLASSES)), InputSpec(shape=[3, 32, 32]))
    if requested.encoder:
        preset = for_features(45_000, cifar.CLASSES) | {"repeats": 3}
        return _draft(_with_encoder(requested), {}, preset, [], replace(size, inputs=FEATURES))
    return _draft(requested, {}, EXAMPLES[name], [], size)


def from_table(given: Raw) -> Draft:
    """`given` holds the keys of the `data` block that the user has answered."""
    named = {key: own for key, own in given.items() if key not in STRUCTURE or own != NONE}
    named["missing"] = [own for own in given.get("missing", []) if own != NONE]
    requested = _with_encoder(parse(DataSettings, {"source": "table", **named}, "data"))
    source = read_source(requested)
    if NONE not in given.get("missing", []):
        _stop_at_a_placeholder(source)
    source, requested, reasons = with_structure(source, requested, set(given) - set(named))
    source, of_counts = with_counts(source, requested)
    found, preset, notes, leaks, size = table_recipe(source, requested)
    _stop_at_a_leak(
        source, [name for name in leaks if name not in map(source.table.find, requested.columns)]
    )
    warnings = [f"Warning: {note}" for note in notes]
    if any(own == InferredRole("ignored", FREE_TEXT) for own in source.inferred_roles.values()):
        warnings.append("Free text is ignored. To use it, run init with --encoder auto.")
    return _draft(
        requested,
        found,
        preset,
        [
            *_summary(source),
            *of_counts,
            *_range_hint(source, found),
            *(f"{own} To undo that, pass --{key} none." for key, own in reasons.items()),
            *warnings,
        ],
        size,
    )


def _range_hint(source: LabelledTable, found: Raw) -> list[str]:
    if source.classes or "target_range" in found or source.y.min() < 0:
        return []
    return [f"If '{source.target}' can never be negative, set data.target_range to [0, null]."]


def _stop_at_a_placeholder(source: LabelledTable) -> None:
    y = source.numbers
    if np.isnan(y).any() or not (wild := far_from_the_rest(y)).any():
        return
    value = cell_text(float(y[wild][0]))
    raise UserError(
        f"{source.table.source}: the target '{source.target}' is {value} in "
        f"{rows_named(source.table.lines[y == y[wild][0]])}, far from all its other values. "
        f"If that stands for a gap, pass --missing={value}. To keep every value, pass "
        "--missing none."
    )


def _stop_at_a_leak(source: LabelledTable, leaks: list[str]) -> None:
    if not leaks:
        return

    def flags(roles: Mapping[str, str]) -> str:
        return " ".join(f"--column {shlex.quote(f'{name}={roles[name]}')}" for name in leaks)

    named = listed([f"'{name}'" for name in leaks])
    raise UserError(
        f"{source.table.source}: {named} alone give{'s' * (len(leaks) == 1)} the target away. If "
        f"that will not be known when you predict, pass {flags(dict.fromkeys(leaks, 'ignored'))}. "
        f"If it will, pass {flags(source.roles)}."
    )


class TableRecipe(NamedTuple):
    data: Raw  # the keys of that block which the table settles
    preset: Raw  # the other blocks
    warnings: list[str]
    leaks: list[str]
    size: Size


def table_recipe(
    source: LabelledTable, requested: DataSettings, split: Raw | None = None, seed: int = 0
) -> TableRecipe:
    """`split` holds the keys of `data.split` that the user has chosen."""
    y = source.y
    chosen, notes = _split_for(source, y, requested, split or {}, seed)
    if requested.encoder:  # `prepare` would have to wait for the features
        text_columns(source)
        recipe, notes = (
            for_features(round(0.7 * len(y)), source.classes, source.task),
            notes + source.notes,
        )
        leaks = _leaks_beside_text(source, requested.model_copy(update={"split": chosen}), seed)
        size = Size(len(y), 0, target_of(source.task, source.classes, y), FEATURES)
    else:
        data = prepare(requested.model_copy(update={"split": chosen}), seed, source)
        numbers = data.pool.x.shape[1] - len(data.schema.category_sizes)
        positive = source.task == "regression" and not requested.time and data.pool.y.min() > 0
        recipe = for_table(len(data.plan.folds[0].train), numbers, source.task, positive)
        notes, leaks = notes + data.summary.notes, data.summary.leaks
        y, size = np.append(y, data.test.y), Size.of(data, bool(requested.test_path))

    preset = {
        **recipe,
        **WITH_BLEND,
        **FOR_TASK.get(source.task, {}),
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
    # A target that has merely stayed above 0 may yet fall below it, so that is no bound.
    if source.task == "count" or (not source.classes and is_often_zero(y)):
        found["target_range"] = [0, None]
    return TableRecipe(found, preset, notes, leaks, size)


def _leaks_beside_text(source: LabelledTable, requested: DataSettings, seed: int) -> list[str]:
    """Texts count as categories here, so that no encoder has to run."""
    roles = {
        n: InferredRole("category") if own.role == "text" else own
        for n, own in source.inferred_roles.items()
    }
    plain = requested.model_copy(
        update={"encoder": None, "test_path": None, "unfamiliar_path": None}
    )
    leaks = prepare(plain, seed, replace(source, inferred_roles=roles)).summary.leaks
    return [name for name in leaks if source.roles[name] != "text"]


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
        rolling = {"folds": 5, "calibration": 0.0} | share_to_test(len(y)) | chosen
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
    to_test = sum(map(len, (folder.test or {}).values()))
    of_features = Size(len(files), to_test, Target(classes=len(classes)), FEATURES)
    tests = f", and {to_test:,} to test on" if folder.test else ""
    summary = f"{requested.path}: {len(files):,} images of {len(classes)} classes{tests}."
    notes = [f"Warning: {note}" for note in folder.notes]
    if requested.encoder:
        split = Split(**split_for_table(len(files)))
        fewest = min(len(folder.train[name]) for name in classes)
        split = split if fewest >= 2 * (split.folds or 0) else Split()
        preset = for_features(rows, classes) | {"repeats": split.folds or 3}
        return _draft(requested, {"split": split}, preset, [summary, *notes], of_features)
    summary += (
        f" They will be read in {'grey' if channels == 1 else 'colour'} at {size} × {size} pixels."
    )
    if channels == 3:
        summary += "\nFor photos, run init with --encoder auto: it is far more accurate."
    found = {"image_size": size, "channels": channels}
    of_pixels = replace(of_features, inputs=InputSpec(shape=[channels, size, size]))
    return _draft(requested, found, preset or for_images(rows, size), [summary, *notes], of_pixels)


def _typical_size_and_channels(files: list[Path]) -> tuple[int, int]:
    sides, colourful = [], False
    for file in files:
        with suppress(UserError), opened(file) as image:
            colourful |= bool(np.ptp(pixels_of(image, 16, 3), axis=0).max() > 8)
            sides.append(math.sqrt(image.width * image.height))
    return max(8, min(LARGEST_CHOSEN, round(median(sides or [0])))), 3 if colourful else 1


def _draft(
    requested: DataSettings, found: Raw, preset: Raw, summary: list[str], size: Size
) -> Draft:
    copies: dict[Path, Path] = {}
    block = requested.model_dump() | found
    local = requested.encoder if requested.encoder and not requested.encoder_revision else None
    for key, path in (requested.files() | ({"encoder": local} if local else {})).items():
        source = existing(path)
        name = source.resolve().name if source.is_dir() else source.name
        place = RAW / (f"{key}_{name}" if RAW / name in copies else name)
        within, _, last = key.rpartition(".")
        (block[within] if within else block)[last], copies[place] = place.as_posix(), source
    classes = FOR_TASK.get(requested.known_task(), {})
    return Draft(parse(Settings, classes | preset | {"data": block}), copies, summary, size)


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
