"""A table with a target: its task, its labels and the role of every other column."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import MAX_CLASSES
from uqstudy.data.rows import NO_CLASS
from uqstudy.data.settings import DataSettings, Decimal, ParseOptions, Role
from uqstudy.data.tables.numbers import is_missing, number, parse_numbers, readings
from uqstudy.data.tables.roles import FREE_TEXT, InferredRole, infer_role, infer_task
from uqstudy.data.tables.schema import infer_parse_options
from uqstudy.data.tables.table import (
    FLAGS,
    Cells,
    Table,
    distinct,
    is_text,
    normalise_name,
    rows_named,
    text_cells,
)
from uqstudy.data.tables.totals import without_totals
from uqstudy.data.tables.weights import check_counts, without_weightless
from uqstudy.errors import SettingError, UserError
from uqstudy.options import TaskName, suggest

MIN_ROWS = 30
NEVER_A_CLASS = {"", "nan", "nat", "<na>", "#n/a", "null", "\\n"}
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
MAX_LETTERS_MERGED = 4  # more single letters that come in both cases are an alphabet


@dataclass(frozen=True)
class LabelledTable:
    table: Table  # only the rows that have a target
    target: str
    task: TaskName
    classes: list[str] | None
    inferred_roles: dict[str, InferredRole]
    parse_options: ParseOptions
    held_out: Table  # the rows of the classes in `data.hold_out`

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

    @property
    def numbers(self) -> NDArray[np.float64]:
        """The targets as numbers, with NaN for a class that is none."""
        y = self.labels(self.table, self.parse_options)
        return (
            np.array([number(n, "point") for n in self.classes], np.float64)[y]
            if self.classes
            else y
        )

    def labels(
        self, table: Table, options: ParseOptions, within: list[float | None] | None = None
    ) -> NDArray[Any]:
        """The targets of a table in which every row has one. `within` is `data.target_range`."""
        if self.classes:
            problem = "is a class that the training file lacks. Correct it or remove the row."
            return class_codes(table, self.target, self.classes, lambda _: problem)
        y = parse_numbers(table, self.target, options.decimal)
        if self.task == "count":
            check_counts(table, self.target, y)
        if (outside := y != y.clip(*within or (None, None))).any():
            problem = "is outside data.target_range. Correct the cell, or widen the range."
            raise table.fault(self.target, int(outside.argmax()), problem)
        return y


def label(table: Table, settings: DataSettings) -> LabelledTable:
    """Finds the target, the task and the columns' roles, inferring what the settings leave out."""
    assert settings.target
    by_position = settings.target.isdecimal() and not settings.header
    target = table.find(f"column {settings.target}" if by_position else settings.target)
    table, task = without_placeholders(table, target, settings.missing), settings.known_task()
    if task is None:
        task = "classification" if target in table.categorical else infer_task(table[target])
    as_written = target in map(table.find, settings.columns)
    gaps = set() if as_written else _words_for_gaps(table, target)
    labelled = with_target(table, target, task, settings.decimal, gaps)
    labelled = without_weightless(
        labelled, target, settings.weight, settings.exposure, settings.decimal
    )
    if task == "classification" and len(labelled) and not as_written:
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
    measures = {
        key: table.find(n) for key in ("weight", "exposure") if (n := getattr(settings, key))
    }
    for key, name in measures.items():
        if name == target:
            raise SettingError(f"data.{key}", f"'{name}' is the target. Name another column.")
        given[name] = InferredRole("ignored", f"is the {key}")
    inferred_roles = {
        name: given.get(name)
        or (
            InferredRole("category", "by its type")
            if name in table.categorical
            else infer_role(name, cells)
        )
        for name, cells in table.columns.items()
        if name != target
    }
    time = table.find(settings.time) if settings.time else None
    if time in inferred_roles and time not in given and inferred_roles[time].role == "identifier":
        inferred_roles[time] = InferredRole("number", "the time")
    if settings.encoder:
        texts = (name for name, guess in inferred_roles.items() if guess.reason == FREE_TEXT)
        inferred_roles |= dict.fromkeys(texts, InferredRole("text", FREE_TEXT))
    roles: dict[str, Role] = {name: guess.role for name, guess in inferred_roles.items()}
    roles |= dict.fromkeys(measures.values(), "number")
    roles[target] = "category" if classes else "number"
    return LabelledTable(
        table=table,
        target=target,
        task="classification"
        if classes
        else "count"
        if settings.known_task() == "count"
        else "regression",
        classes=classes,
        inferred_roles=inferred_roles,
        parse_options=infer_parse_options(table, roles, settings),
        held_out=table.take(np.arange(0)),
    )


def _check_keys_of_task(settings: DataSettings, task: str, classes: list[str]) -> None:
    if settings.target_range and task == "classification":
        raise SettingError("data.target_range", "applies to a real target only. Set it to null.")
    if settings.hold_out and task != "classification":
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


def without_placeholders(table: Table, target: str, placeholders: list[str]) -> Table:
    """Empties the targets that `data.missing` names, however the number is written."""
    if not placeholders:
        return table
    texts, index = distinct(table[target])
    values = {number(own, "point") for own in placeholders}
    kept = ["" if own in placeholders or readings(own) & values else own for own in texts]
    if is_text(table[target]):
        return table.with_column(target, text_cells(kept)[index])
    return table.with_column(target, np.where(text_cells(kept)[index] == "", np.nan, table[target]))


def _words_for_gaps(table: Table, target: str) -> set[str]:
    """The labels, such as NA, that stand for a gap in this table's columns of numbers."""
    words = {text for text in distinct(table[target])[0] if text and is_missing(text)}
    others = [
        (n, own) for n, own in table.columns.items() if words and n != target and is_text(own)
    ]
    return {
        word
        for word in words
        if any(
            (own == word).any() and infer_role(n, own).role in ("number", "date")
            for n, own in others
        )
    }


def with_target(
    table: Table, target: str, task: str, decimal: Decimal | None, gaps: Collection[str] = ()
) -> Table:
    """Leaves out the rows without a target and those that sum others, and notes which they are."""
    notes, present = list(table.notes), has_label(table[target], task == "classification", gaps)
    if not present.all():
        lines, table = table.lines[~present], table.take(present)
        notes.append(f"Rows without a target are left out ({len(lines):,}): {rows_named(lines)}.")
    return without_totals(replace(table, notes=notes), target, task != "classification", decimal)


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


def has_label(cells: Cells, classes: bool, gaps: Collection[str] = ()) -> NDArray[np.bool_]:
    """`NA`, `None` and `-` may be classes, unless they are `gaps` or the others are numbers."""
    texts, index = distinct(cells)
    others = [text for text in texts if not is_missing(text)]
    if not classes or (len(others) > 1 and all(map(readings, others))):
        return np.array([not is_missing(text) for text in texts])[index]
    return np.array([text.casefold() not in NEVER_A_CLASS and text not in gaps for text in texts])[
        index
    ]


def merge_spellings(table: Table, target: str) -> tuple[Table, list[str]]:
    """Gives labels that differ only in spelling their commonest one. Returns a note if any did."""
    texts, index = distinct(table[target])
    groups = defaultdict(list)
    for code in np.argsort(-np.bincount(index), kind="stable"):
        groups[_key(texts[code])].append(texts[code])
    several = [group for group in groups.values() if len(group) > 1]
    if (
        not several
        or sum(len(group[0]) == 1 and group[0].isalpha() for group in several) > MAX_LETTERS_MERGED
    ):
        return table, []
    merged = text_cells([groups[_key(text)][0] for text in texts])[index]
    examples = "; ".join(" and ".join(map(repr, group[:4])) for group in several[:3])
    note = (
        f"Labels that differ only in spelling are one class: {examples}. To keep them apart, "
        f"give '{target}' the role category with --column or data.columns."
    )
    return table.with_column(target, merged), [note]


def class_codes(
    table: Table, target: str, classes: list[str], problem: Callable[[str], str | None]
) -> NDArray[np.int64]:
    """Returns each row's class. `problem` says what, if anything, is wrong with another text."""
    texts, index = distinct(table[target])
    codes = [class_code(text, classes) for text in texts]
    for place in (place for place, code in enumerate(codes) if code is None):
        if found := problem(texts[place]):
            raise table.fault(target, int((index == place).argmax()), found)
    return np.array([NO_CLASS if code is None else code for code in codes], np.int64)[index]


def class_code(text: str, classes: list[str]) -> int | None:
    """Without an exact match, takes the one class that differs only in spelling or as 7 from 07."""
    if text in classes:
        return classes.index(text)
    value = number(text, "point")
    alike = [
        code
        for code, name in enumerate(classes)
        if _key(name) == _key(text) or (value is not None and number(name, "point") == value)
    ]
    flags = [FLAGS.get(name.casefold()) for name in classes]
    if not alike and len(flags) == 2 and set(flags) == {False, True} and text.casefold() in FLAGS:
        return flags.index(FLAGS[text.casefold()])
    return alike[0] if len(alike) == 1 else None


def _key(label: str) -> str:
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole else normalise_name(label)
