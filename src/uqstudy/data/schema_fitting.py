"""Fits a table's `Schema` to its training rows."""

from uqstudy.data import splitting
from uqstudy.data.encoders.encoder import Encoder
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.columns import AnyColumn
from uqstudy.data.tables.columns.category import MAX_NAMES, CategoryColumn
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.identifiers import (
    VALUES_EXAMINED,
    may_identify,
    salt_for,
    surely_identifies,
)
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.labels import names_in
from uqstudy.data.tables.schema import Schema, fit_columns
from uqstudy.data.tables.table import Table, distinct
from uqstudy.errors import SettingError


def fit_schema(
    source: LabelledTable, train: splitting.Index, settings: DataSettings, encoder: Encoder | None
) -> Schema:
    columns = fit_columns(source.table.take(train), source.roles, source.parse_options, encoder)
    time = source.table.find(settings.time) if settings.time and settings.split.folds else None
    for place, column in enumerate(columns):
        if column.name == time and isinstance(column, NumberColumn):
            columns[place] = column.as_time()
    series = list(map(source.table.find, settings.series))
    if series and not any(
        isinstance(column, NumberColumn) and column.is_time for column in columns
    ):
        problem = "needs data.split.folds, and a time whose role is date or number."
        raise SettingError("data.series", problem)
    columns = [_of_series(c.name, source.table) if c.name in series else c for c in columns]
    labelling = source.labelling(settings)
    return Schema(
        target=source.target,
        classes=source.classes,
        counts=source.task == "count",
        ordered=bool(settings.order),
        targets=source.targets,
        labels=source.task == "labels",
        weight=labelling.weight,
        exposure=labelling.exposure,
        group=labelling.group,
        time_column=labelling.time,
        series=series,
        private=_private_columns(source, columns),
        columns=columns,
        encoder=encoder,
        identifiers=[name for name, role in source.roles.items() if role == "identifier"],
        target_range=settings.target_range,
        missing=settings.missing,
        separator=source.table.separator,
        parse_options=source.parse_options,
        file_columns=list(source.table.columns),
    )


def _of_series(name: str, table: Table) -> CategoryColumn:
    """Every name gets a code, however few or late its rows are."""
    names = names_in(table[name])[0]
    if len(names) > MAX_NAMES:
        problem = f"'{name}' has {len(names):,} values, and the limit is {MAX_NAMES:,}."
        raise SettingError("data.series", f"{problem} Divide the table, or name it in data.group.")
    return CategoryColumn.of_levels(name, names, False, names if may_identify(name, names) else [])


def _private_columns(source: LabelledTable, columns: list[AnyColumn]) -> dict[str, int]:
    """The columns of identifiers, inputs or not, and the salt of each one's hashes."""
    salts = {column.name: column.salt for column in columns if isinstance(column, CategoryColumn)}
    private = {}
    for name, role in source.roles.items():
        if role in ("category", "identifier", "ignored") and name not in source.table.repeated:
            texts = distinct(source.table[name][:: 1 + len(source.table) // VALUES_EXAMINED])[0]
            if surely_identifies(name, texts) or (
                role == "identifier" and may_identify(name, texts)
            ):
                private[name] = salts.get(name) or salt_for(texts)
    return private
