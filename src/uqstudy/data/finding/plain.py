"""Encodes a whole table, once, for the searches, and finds the copies among those rows."""

from dataclasses import replace

import numpy as np

from uqstudy.data import splitting
from uqstudy.data.finding.copies import copies_among
from uqstudy.data.rows import Rows, one_number
from uqstudy.data.schema_fitting import fit_schema
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.roles import InferredRole
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import distinct


def find_copies(source: LabelledTable, settings: DataSettings) -> splitting.Index | None:
    """A group for each row, which it shares with its copies. None if those are rare."""
    if not settings.group_copies or settings.source != "table":
        return None
    if not source.memo.searched_copies:  # `init` asks three times
        rows, schema = plain_rows(source, settings)
        x = rows.x.copy()
        for column in schema.categories:  # rare levels share a code
            x[:, schema.places[column.name].start] = distinct(source.table[column.name])[1]
        source.memo.copies = copies_among(x, rows.y, len(schema.categories)) if x.size else None
        source.memo.searched_copies = True
    return source.memo.copies


def plain_rows(source: LabelledTable, settings: DataSettings) -> tuple[Rows, Schema]:
    """All rows, encoded for the searches. Texts are categories, so that no encoder has to run."""
    if source.memo.plain is None:
        roles = {n: "category" if role == "text" else role for n, role in source.roles.items()}
        plain = replace(source, inferred_roles={n: InferredRole(role) for n, role in roles.items()})
        untimed = settings.model_copy(update={"time": None, "series": []})
        schema = fit_schema(plain, np.arange(len(source.table)), untimed, None)
        rows = schema.read(source.table, source.parse_options)
        source.memo.plain = replace(rows, y=one_number(source.y)), schema
    return source.memo.plain
