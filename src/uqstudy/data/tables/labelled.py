"""A table with a target: its task, its labels and the role of every other column."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import suggest
from uqstudy.data.prepared import MAX_CLASSES
from uqstudy.data.settings import DataSettings, Decimal, ParseOptions, Role
from uqstudy.data.tables.labels import class_code, has_label, merge_spellings
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.roles import FREE_TEXT, InferredRole, infer_role, infer_task
from uqstudy.data.tables.schema import infer_parse_options
from uqstudy.data.tables.table import Table, distinct, rows_named
from uqstudy.data.tables.totals import summary_rows
from uqstudy.errors import SettingError, UserError

MIN_ROWS = 30


@dataclass(frozen=True)
class LabelledTable:
    table: Table  # only the rows that have a target
    target: str
    task: Literal["classification", "regression"]
    classes: list[str] | None
    inferred_roles: dict[str, InferredRole]
    parse_options: ParseOptions
    held_out: Table  # the rows of the classes in `data.hold_out`
    target_range: list[float | None] | None

    @property
    def roles(self) -> dict[str, Role]:
        return {name: guess.role for name, guess in self.inferred_roles.items()}

    @property
    def notes(self) -> list[str]:
        """What was left out, merged or not used."""
        unused = [guess.warning for guess in self.inferred_roles.values() if guess.warning]
        header = (
            self.table.header_advice and f"Check {self.table.source}.{self.table.header_advice}"
        )
        return [*self.table.notes, *unused, *filter(None, [header])]

    def labels(self, table: Table, parse_options: ParseOptions) -> NDArray[Any]:
        if self.classes is None:
            return self._within_range(
                parse_numbers(table, self.target, parse_options.decimal), table
            )
        texts, index = distinct(table[self.target])
        codes = (class_code(text, self.classes) for text in texts)
        labels = np.array([-1 if code is None else code for code in codes], dtype=np.int64)[index]
        if (labels < 0).any():
            problem = "is a class that the training file lacks. Correct it or remove the row."
            raise table.fault(self.target, int(labels.argmin()), problem)
        return labels

    def _within_range(self, y: NDArray[Any], table: Table) -> NDArray[Any]:
        outside = y != y.clip(*self.target_range or (None, None))
        if outside.any():
            problem = "is outside data.target_range. Correct the cell, or widen the range."
            raise table.fault(self.target, int(outside.argmax()), problem)
        return y


def label(table: Table, settings: DataSettings) -> LabelledTable:
    """Finds the target, the task and the columns' roles, inferring what the settings leave out."""
    assert settings.target
    by_position = settings.target.isdecimal() and not settings.header
    target = table.find(f"column {settings.target}" if by_position else settings.target)
    task = infer_task(table[target]) if settings.task == "auto" else settings.task
    labelled = with_target(table, target, task, settings.decimal)
    if (
        task == "classification"
        and len(labelled)
        and target not in map(table.find, settings.columns)
    ):
        labelled, merged = merge_spellings(labelled, target)
        labelled = replace(labelled, notes=[*labelled.notes, *merged])
    _check_keys_of_task(settings, task, distinct(labelled[target])[0] if settings.hold_out else [])
    kept, held_out = split_off_classes(labelled, target, settings.hold_out)
    if len(kept) < MIN_ROWS:
        raise UserError(
            f"{table.source} has {len(kept)} rows with a value in '{target}', "
            f"and a study needs at least {MIN_ROWS}. Add rows."
        )
    classes = _classes(kept, target) if task == "classification" else None
    described = describe_columns(kept, target, classes, settings)
    return replace(described, held_out=held_out)


def describe_columns(
    table: Table, target: str, classes: list[str] | None, settings: DataSettings
) -> LabelledTable:
    """Infers the columns' roles and formats, for a table in which every row has a target."""
    given = {table.find(name): InferredRole(role) for name, role in settings.columns.items()}
    if settings.group:  # held-out groups are all unseen, so their names cannot help
        given[table.find(settings.group)] = InferredRole("identifier", "splits the rows")
    inferred_roles = {
        name: given.get(name) or infer_role(name, cells)
        for name, cells in table.columns.items()
        if name != target
    }
    if settings.encoder:
        texts = (name for name, guess in inferred_roles.items() if guess.reason == FREE_TEXT)
        inferred_roles |= dict.fromkeys(texts, InferredRole("text", FREE_TEXT))
    roles: dict[str, Role] = {name: guess.role for name, guess in inferred_roles.items()}
    roles[target] = "category" if classes else "number"
    return LabelledTable(
        table=table,
        target=target,
        task="classification" if classes else "regression",
        classes=classes,
        inferred_roles=inferred_roles,
        parse_options=infer_parse_options(table, roles, settings),
        held_out=table.take(np.arange(0)),
        target_range=settings.target_range,
    )


def _check_keys_of_task(settings: DataSettings, task: str, classes: list[str]) -> None:
    if settings.target_range and task == "classification":
        raise SettingError("data.target_range", "applies to a real target only. Set it to null.")
    if settings.hold_out and task == "regression":
        problem = "a real target has no classes. Name a file of other rows in unfamiliar_path."
        raise SettingError("data.hold_out", problem)
    for name in settings.hold_out:
        if name not in classes:
            raise SettingError(
                "data.hold_out", f"there is no class '{name}'. {suggest(name, classes)}"
            )


def split_off_classes(table: Table, target: str, classes: list[str]) -> tuple[Table, Table]:
    """Returns the rows of all other classes, and the rows of these."""
    if not classes:
        return table, table.take(np.zeros(len(table), np.bool_))
    texts, index = distinct(table[target])
    chosen = np.array([text in classes for text in texts])[index]
    return table.take(~chosen), table.take(chosen)


def with_target(table: Table, target: str, task: str, decimal: Decimal | None) -> Table:
    """Leaves out the rows without a target and those that sum others, and notes which they are."""
    notes, present = list(table.notes), has_label(table[target], task)
    if not present.all():
        lines, table = table.lines[~present], table.take(present)
        notes.append(f"Rows without a target are left out ({len(lines):,}): {rows_named(lines)}.")
    if (sums := summary_rows(table, target, task == "regression", decimal)).any():
        lines, table = table.lines[sums], table.take(~sums)
        named = f"({len(lines):,}): {rows_named(lines)}"
        notes.append(f"Rows that look like totals are left out {named}.")
    return replace(table, notes=notes)


def _classes(table: Table, target: str) -> list[str]:
    classes = distinct(table[target])[0]
    if len(classes) < 2:
        raise UserError(
            f"{table.source}: the target '{target}' is '{classes[0]}' in every row, so there is "
            "nothing to learn. Choose a target that varies."
        )
    if len(classes) > min(MAX_CLASSES, len(table) / 2):
        raise UserError(
            f"{table.source}: the target '{target}' has {len(classes):,} classes in {len(table):,} "
            f"rows. The limit is {MAX_CLASSES:,}, and half the rows. Choose another target, or the "
            "task regression."
        )
    return sorted(classes, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name))
