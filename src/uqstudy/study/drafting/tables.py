"""Drafts a study of a table, and tries its settings on the rows."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from uqstudy.calibration.steps import STEADY_GROUPS
from uqstudy.data.audit import far_from_the_rest
from uqstudy.data.embedding import text_columns
from uqstudy.data.prepared import AnySchema, Prepared
from uqstudy.data.preparing import prepare, split_table
from uqstudy.data.quick_tree import a_tree_reaches
from uqstudy.data.settings import DataSettings, Split
from uqstudy.data.sources import read_source
from uqstudy.data.splitting import MIN_TIMES, most_folds
from uqstudy.data.tables.grades import likely_order
from uqstudy.data.tables.labelled import MIN_ROWS, LabelledTable
from uqstudy.data.tables.roles import FREE_TEXT, InferredRole, parse_ordered
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import cell_text, rows_named
from uqstudy.data.ties import is_often_zero
from uqstudy.distributions.outputs.heads import MOST_FOR_CURVATURE
from uqstudy.errors import UserError
from uqstudy.kinds import KINDS
from uqstudy.models.shapes import target_of
from uqstudy.options import listed, listing, parse
from uqstudy.study.drafting.draft import FEATURES, Draft, drafted, with_encoder
from uqstudy.study.presets import (
    MUON_ROWS,
    WITH_BLEND,
    Raw,
    for_features,
    for_table,
    share_to_test,
    split_for_table,
)
from uqstudy.study.structure import with_counts, with_structure
from uqstudy.study.timing.work import Size
from uqstudy.tasks.intervals import independent_units

MIN_FOLDS = 3  # with two, each model would train on only half of the rows
NOISELESS = 0.95  # one tree's R². A simulator's outputs reach it, and house prices do not
STRUCTURE = ("group", "time", "series")
NONE = "none"
COLUMNS_LISTED = 60
MOST_GRADES_SUGGESTED = 30


def from_table(data_flags: Raw) -> Draft:
    """Drafts the study. `data_flags` holds the keys of `data` that the user has answered."""
    stated = {
        key: value
        for key, value in data_flags.items()
        if key not in STRUCTURE or value not in (NONE, [NONE])
    }
    stated["missing"] = [
        placeholder for placeholder in data_flags.get("missing", []) if placeholder != NONE
    ]
    requested = with_encoder(parse(DataSettings, {"source": "table", **stated}, "data"))
    source = read_source(requested)
    if NONE not in data_flags.get("missing", []):
        _stop_at_a_placeholder(source)
    source, requested, reasons, untimed = with_structure(
        source, requested, set(data_flags) - set(stated)
    )
    source, of_counts = with_counts(source, requested)
    data_keys, preset, notes, leaks, size = table_recipe(source, requested)
    _stop_at_a_leak(
        source, [name for name in leaks if name not in map(source.table.find, requested.columns)]
    )
    warnings = [f"Warning: {note}" for note in notes]
    if any(
        inferred_role == InferredRole("ignored", FREE_TEXT)
        for inferred_role in source.inferred_roles.values()
    ):
        warnings.append("Free text is ignored. To use it, run init with --encoder auto.")
    return drafted(
        requested,
        data_keys,
        preset,
        [
            *_summary(source),
            *of_counts,
            *_order_hint(source, requested),
            *_range_hint(source, data_keys),
            *(f"{reason} To undo that, pass --{key} none." for key, reason in reasons.items()),
            *_not_by_time(untimed),
            *warnings,
        ],
        size,
    )


def _not_by_time(untimed: tuple[str, str] | None) -> list[str]:
    if untimed is None:
        return []
    name, reason = untimed
    return [
        f"The rows are split at random, and not by '{name}', because {reason}. To test on the "
        f"latest rows, pass --time {shlex.quote(name)}."
    ]


def _range_hint(source: LabelledTable, data_keys: Raw) -> list[str]:
    if source.classes or source.targets or "target_range" in data_keys or source.y.min() < 0:
        return []
    return [f"If '{source.target}' can never be negative, set data.target_range to [0, null]."]


def _order_hint(source: LabelledTable, requested: DataSettings) -> list[str]:
    order = None if requested.order else likely_order(source.classes or [])
    if not order or len(order) > MOST_GRADES_SUGGESTED:
        return []
    flag = shlex.quote(f"--order={','.join(order)}")
    return [f"The classes look ordered. If they are grades, pass {flag} for sets without holes."]


def _stop_at_a_placeholder(source: LabelledTable) -> None:
    columns = np.atleast_2d(source.numbers.T)
    for name, y in zip(source.targets or [source.target], columns, strict=True):
        known = y[~np.isnan(y)]
        if (source.classes and len(known) < len(y)) or not (wild := far_from_the_rest(known)).any():
            continue
        value = cell_text(float(known[wild][0]))
        raise UserError(
            f"{source.table.source}: the target '{name}' is {value} in "
            f"{rows_named(source.table.lines[y == known[wild][0]])}, far from all its other "
            f"values. If that stands for a gap, pass --missing={value}. To keep every value, pass "
            "--missing none."
        )


def _stop_at_a_leak(source: LabelledTable, leaks: list[str]) -> None:
    if not leaks:
        return

    def flags(roles: Mapping[str, str]) -> str:
        return " ".join(f"--column {shlex.quote(f'{name}={roles[name]}')}" for name in leaks)

    named = listed([f"'{name}'" for name in leaks])
    verb = "gives" if len(leaks) == 1 else "give"
    raise UserError(
        f"{source.table.source}: {named} alone {verb} the target away. If "
        f"that will not be known when you predict, pass {flags(dict.fromkeys(leaks, 'ignored'))}. "
        f"If it will, pass {flags(source.roles)}."
    )


class TableRecipe(NamedTuple):
    """The settings that suit a table."""

    data: Raw  # the keys of that block which the table settles
    preset: Raw  # the other blocks
    warnings: list[str]
    leaks: list[str]
    size: Size


def table_recipe(
    source: LabelledTable, requested: DataSettings, split: Raw | None = None, seed: int = 0
) -> TableRecipe:
    """Finds the settings for a table. `split` holds the user's keys of `data.split`."""
    y = source.y
    final_split, notes = _split_for(source, y, requested, split or {}, seed)
    if requested.encoder:  # `prepare` would have to wait for the features
        text_columns(source)
        recipe = for_features(round(0.7 * len(y)), source.classes, source.task)
        notes = notes + source.notes
        leaks = _leaks_beside_text(
            source, requested.model_copy(update={"split": final_split}), seed
        )
        size = Size(len(y), 0, target_of(source.task, source.classes, y), FEATURES)
    else:
        data = prepare(requested.model_copy(update={"split": final_split}), seed, source)
        numbers = data.pool.x.shape[1] - len(data.schema.category_sizes)
        positive = source.task == "regression" and not requested.time and np.nanmin(data.pool.y) > 0
        rows = len(data.plan.folds[0].train)
        noiseless = rows <= MUON_ROWS and _is_nearly_noiseless(data)
        recipe = for_table(rows, numbers, source.task, positive, noiseless)
        recipe["methods"] |= naive_forecasts(data.schema)
        notes = notes + data.summary.notes
        leaks = data.summary.leaks
        y = np.concatenate([y, data.test.y])
        size = Size.of(data, bool(requested.test_path))

    if len(source.targets) > MOST_FOR_CURVATURE:
        del recipe["methods"]["laplace"]
    preset = {
        **recipe,
        **WITH_BLEND,
        # A bound for each grade would stretch every set out to the rare grades at the ends.
        "evaluation": {} if requested.order else dict(KINDS[source.task].evaluation),
        "repeats": 3 if requested.time else final_split.folds or 3,
        "export": {"refit": not requested.test_path},  # which is there to be kept apart
    }
    data_keys: Raw = {
        "target": source.targets or source.target,
        "task": source.task,
        "columns": source.roles,
        "split": final_split,
    }
    if source.classes and source.target in map(source.table.find, requested.columns):
        # This role keeps the target's spellings apart.
        data_keys["columns"] = source.roles | {source.target: "category"}
    # A target that has merely stayed above 0 may yet fall below it, so that is no bound.
    if source.task == "count" or (source.task == "regression" and _all_often_zero(y)):
        data_keys["target_range"] = [0, None]
    return TableRecipe(data_keys, preset, notes, leaks, size)


def _is_nearly_noiseless(data: Prepared) -> bool:
    """Whether the inputs all but settle one real target. With a time, its trend would pass."""
    if data.schema.task != "regression" or data.schema.targets or data.summary.time:
        return False
    return a_tree_reaches(NOISELESS, data.pool.x, data.pool.y, data.plan.folds)


def _all_often_zero(y: NDArray[Any]) -> bool:
    return all(is_often_zero(values[~np.isnan(values)]) for values in np.atleast_2d(y.T))


def naive_forecasts(schema: AnySchema) -> Raw:
    """The methods that repeat the past, so that no forecast ships which is clearly worse."""
    panel = schema.panel if isinstance(schema, Schema) and not schema.classes else None
    if panel is None:
        return {}
    return {"last_value": {}, "last_season": {}} if panel.seasons else {"last_value": {}}


def _leaks_beside_text(source: LabelledTable, requested: DataSettings, seed: int) -> list[str]:
    """The leaking columns of a table with texts.

    Texts count as categories here, so that no encoder has to run.
    """
    roles = {
        n: InferredRole("category") if inferred_role.role == "text" else inferred_role
        for n, inferred_role in source.inferred_roles.items()
    }
    plain = requested.model_copy(
        update={"encoder": None, "test_path": None, "unfamiliar_path": None}
    )
    leaks = prepare(plain, seed, replace(source, inferred_roles=roles)).summary.leaks
    return [name for name in leaks if source.roles[name] != "text"]


def _split_for(
    source: LabelledTable, y: NDArray[Any], requested: DataSettings, user_keys: Raw, seed: int
) -> tuple[Split, list[str]]:
    """Returns the split, with as many folds as the rows allow, and a note if they allow none."""
    spare = {} if len(y) >= MIN_ROWS else {"calibration": 0.0}
    holdout = parse(Split, spare | user_keys | {"folds": None}, "data.split")
    if requested.time:
        times = len(np.unique(parse_ordered(source.table, requested.time, source.parse_options)))
        rolling = {"folds": 5, "calibration": 0.0} | share_to_test(len(y)) | user_keys
        if times >= MIN_TIMES:
            return parse(Split, rolling, "data.split"), []
        return holdout, [f"'{requested.time}' has only {times} values, so no trend is followed."]
    split = parse(Split, split_for_table(len(y)) | user_keys, "data.split")
    _, index, groups = split_table(source, y, requested.model_copy(update={"split": split}), seed)
    pool = index["train"]
    wanted_folds = split.folds or MIN_FOLDS
    max_folds, reason = most_folds(
        y[pool], source.classes, None if groups is None else groups[pool]
    )
    if (
        groups is not None
        and "calibration" not in user_keys
        and independent_units(groups[index["calibration"]]) < STEADY_GROUPS
        and split.calibration
    ):
        return _split_for(source, y, requested, user_keys | {"calibration": 0.0}, seed)
    if max_folds < min(MIN_FOLDS, wanted_folds):
        return holdout, [f"The study uses validation rows and no folds, because {reason}."]
    return split.model_copy(update={"folds": min(max_folds, wanted_folds)}), []


def _summary(data: LabelledTable) -> list[str]:
    task = f"{data.task}, {len(data.classes)} classes" if data.classes else data.task
    rows = [(name, guess.role, guess.reason) for name, guess in data.inferred_roles.items()]
    targets = (
        f"Targets {listing(map(repr, data.targets))}" if data.targets else f"Target '{data.target}'"
    )
    unlisted = len(rows) - COLUMNS_LISTED
    return [
        f"{data.table.source}: {len(data.table):,} rows. {targets}: {task}.\n",
        tabulate(rows[:COLUMNS_LISTED], ("Column", "Role", "Why"), disable_numparse=True),
        *([f"... and {unlisted:,} more."] if unlisted > 0 else []),
        "\nCorrect any of this under `data` in params.yaml.",
    ]
