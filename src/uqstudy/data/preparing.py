"""Splits a source's rows and encodes them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.data import splitting
from uqstudy.data.audit import audit_table
from uqstudy.data.builtin import BUILT_IN
from uqstudy.data.embedding import text_notes, text_originals
from uqstudy.data.encoders.cache import FeatureCache
from uqstudy.data.finding.plain import find_copies
from uqstudy.data.groups import GroupEffects, with_group_inputs
from uqstudy.data.images.features import prepare_features
from uqstudy.data.images.preparing import prepare_images
from uqstudy.data.leaks import leaking_columns
from uqstudy.data.prepared import Prepared, Summary, thinned_novel
from uqstudy.data.rows import Rows
from uqstudy.data.schema_fitting import fit_schema
from uqstudy.data.settings import DataSettings
from uqstudy.data.sources import (
    read_labelled_file,
    read_other,
    read_source,
    rows_as_written,
    tables_of,
)
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.roles import holds_dates, parse_ordered
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.several import check_variation
from uqstudy.data.tables.table import as_text
from uqstudy.data.times import naive_scales, panel_of
from uqstudy.errors import UserError
from uqstudy.options import AUTO, HELD_OUT


def prepare(settings: DataSettings, seed: int, source: LabelledTable | None = None) -> Prepared:
    """Reads, splits, encodes and audits the data. Pass `source` if it has been read already."""
    if settings.of_images:
        return (prepare_features if settings.encoder else prepare_images)(settings, seed)
    settings.check_structure()
    source = source or read_source(settings)
    cache = FeatureCache(settings) if settings.encoder else None
    table = source.table
    y = source.y
    how, index, groups = split_table(source, y, settings, seed)
    if source.targets:
        index = splitting.whole_where_held_out(index, Rows.of(y, y, group=groups))
        check_variation(y[index["train"]], source.targets, source.task, "training row")
    elif y[index["train"]].min() == y[index["train"]].max():
        raise UserError(
            f"data.target: '{source.target}' has one value in all training rows, so there is "
            "nothing to learn. Choose a target that varies."
        )
    schema = fit_schema(source, index["train"], settings, cache.encoder if cache else None)
    rows = _encoded(source, schema, settings, groups)
    refit_schema = None
    if settings.new_groups == "some":
        schema, refit_schema, rows = _with_known_groups(source, schema, rows, index, settings, seed)
    if not schema.columns:
        raise UserError(
            f"{table.source} has no column to predict from. Give one the role number, category or "
            "date in data.columns. For free text, pass --encoder auto."
        )
    if schema.time:
        schema, rows = _with_panel(schema, rows, index["train"], settings)
        refit_schema = refit_schema and schema.with_columns(
            *filter(None, [refit_schema.group_column])
        )
    labelling = replace(source.labelling(settings), schema=schema)
    parts = {name: rows.take(positions) for name, positions in splitting.pooled(index).items()}
    notes = source.notes + text_notes(schema, rows.status)
    novel = {HELD_OUT: schema.read(source.held_out, source.parse_options).x}
    tested = table.take(index["test"]) if cache else table
    if settings.test_path:
        parts["test"], held_out, tested = read_labelled_file(
            Path(settings.test_path), labelling, settings
        )
        parts["test"] = _with_scales(replace(parts["test"], cells={}), parts["pool"], schema)
        novel[HELD_OUT] = np.concatenate([novel[HELD_OUT], held_out])
        how += ", with a separate test file"
        notes += [f"{Path(settings.test_path).name}: {note}" for note in tested.notes]
    for name, path in settings.unfamiliar_paths.items():
        novel_table = read_other(Path(path), schema.required, settings)
        novel[name] = schema.read(*schema.with_formats(novel_table, settings)).x

    summary = _summary_of(source, schema, settings, index["test"], how, notes)
    data = Prepared.of(parts, len(index["validation"]), seed, schema, summary)
    leaks = []
    if not summary.public:
        leaks = leaking_columns(data, table)
        notes = notes + audit_table(data, table, rows, tested, leaks)
    return replace(
        data,
        summary=summary.model_copy(update={"notes": notes, "leaks": leaks}),
        refit_schema=refit_schema,
        novel={name: thinned_novel(novel[name]) for name in summary.novel},
        originals=text_originals(tested, source, cache) if cache else None,
    )


def _summary_of(
    source: LabelledTable,
    schema: Schema,
    settings: DataSettings,
    test: splitting.Index,
    split: str,
    notes: list[str],
) -> Summary:
    table = source.table
    built_in = BUILT_IN.get(settings.source)
    true_nll = None
    if built_in and built_in.log_density:
        inputs = np.column_stack([table[name] for name in source.roles])
        true_nll = -float(built_in.log_density(inputs, source.y)[test].mean())
    if schema.time:
        dated = schema.is_dated
    else:
        dated = bool(settings.time and holds_dates(table[settings.time]))
    return Summary(
        description=built_in.description if built_in else Path(settings.path).name,
        split=split,
        notes=notes,
        folds=settings.split.folds,
        true_nll=true_nll,
        novel=settings.describe_novel(),
        time=settings.time,
        public=bool(built_in),
        dated=dated,
    )


def _encoded(
    source: LabelledTable, schema: Schema, settings: DataSettings, groups: splitting.Index | None
) -> Rows:
    labelling = replace(source.labelling(settings), schema=schema)
    return replace(labelling.read(source.table, source.parse_options), cells={}, group=groups)


def _with_known_groups(
    source: LabelledTable,
    schema: Schema,
    rows: Rows,
    index: dict[str, splitting.Index],
    settings: DataSettings,
    seed: int,
) -> tuple[Schema, Schema, Rows]:
    """Makes the group an input. The second schema knows the test rows' groups too, for a refit."""
    assert schema.group
    effects = GroupEffects(schema.group, source.table[schema.group], rows, schema, index["train"])
    all_rows = np.arange(len(rows))
    study_schema, refit_schema = (
        schema.with_columns(effects.column(known))
        for known in (np.setdiff1d(all_rows, index["test"]), all_rows)
    )
    rows = _encoded(source, study_schema, settings, rows.group)
    return (
        study_schema,
        refit_schema,
        with_group_inputs(rows, study_schema, effects.of_own_rows(seed)),
    )


def _with_panel(
    schema: Schema, rows: Rows, train: splitting.Index, settings: DataSettings
) -> tuple[Schema, Rows]:
    assert schema.time
    season = None if settings.season == AUTO else int(settings.season)
    panel = panel_of(schema, rows.take(train), schema.series, season)
    times = rows.x[:, panel.place]
    time = schema.time.reaching(float(times.min()), float(times.max()))
    schema = schema.with_columns(time).model_copy(update={"panel": panel})
    return schema, rows if schema.classes else replace(rows, scale=naive_scales(panel, rows, train))


def _with_scales(rows: Rows, pool: Rows, schema: Schema) -> Rows:
    """Gives a further file's rows the `scale` of their series."""
    if pool.scale is None or schema.panel is None:
        return rows
    scales = naive_scales(schema.panel, Rows.joined([pool, rows]), np.arange(len(pool)))
    return replace(rows, scale=scales[len(pool) :])


def with_columns(
    data: Prepared,
    names: Collection[str],
    settings: DataSettings,
    source: LabelledTable | None = None,
) -> Prepared:
    """Adds these columns of the table to the rows' `cells`. Pass `source` if it is read already.

    If `prepare` stored them, naming another column in `evaluation` would train everything again.
    """
    if not names:
        return data
    tables = tables_of(source or read_source(settings), settings)

    def with_cells(part: str, rows: Rows) -> Rows:
        first = 0 if part == "test" else len(rows)  # the rows from here on are of the last table
        if data.summary.held_out_of_test_file:
            first = len(data.train) if part == "pool" else 0
        numbers = zip((tables[0], tables[-1]), np.split(rows.number, [first]), strict=True)
        written = [rows_as_written(table, lines) for table, lines in numbers]
        cells = {
            n: np.concatenate([as_text(table[n]) for table in written]).astype(object)
            for n in names
        }
        return replace(rows, cells=cells)

    return data.with_each(with_cells)


class TableSplit(NamedTuple):
    """How a table's rows are divided."""

    description: str
    parts: dict[str, splitting.Index]  # the positions of each part's rows
    groups: splitting.Index | None  # of each row, if some must stay together


def split_table(
    source: LabelledTable, y: NDArray[Any], settings: DataSettings, seed: int
) -> TableSplit:
    """Splits by time, else by groups or copies, and else at random."""
    table = source.table
    groups = None
    how = "at random, stratified by the target"
    take = splitting.stratified(y, seed)
    labelling = source.labelling(settings)
    if settings.group:
        groups = labelling.groups(table)
        how = f"by the groups in '{settings.group}'"
    elif not settings.time and (copies := find_copies(source, settings)) is not None:
        groups = copies
        how = "at random, with the copies of a row together"
    if settings.time:
        times = parse_ordered(table, settings.time, source.parse_options)
        how = f"in the order of '{settings.time}'"
        take = splitting.by_order(times)
    elif groups is not None:
        take = splitting.by_group(groups, seed)
    parts = splitting.split_rows(len(y), settings.shares, take, f", split {how}")
    return TableSplit(how, parts, groups)
