"""Drafts a study's settings from the user's table, and tries them before anything is written."""

from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from uqstudy.data.preparing import prepare, read_source
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.labelled import Labelled
from uqstudy.errors import UserError
from uqstudy.options import parse, suggest
from uqstudy.scaffold.presets import EXAMPLES, Raw, for_table
from uqstudy.study.layout import RAW
from uqstudy.study.settings import Settings

COLUMNS_LISTED = 60


@dataclass(frozen=True)
class Draft:
    settings: Settings
    copies: dict[Path, Path]  # the user's files, by their place in the study
    summary: list[str]


def from_example(name: str) -> Draft:
    if name not in EXAMPLES:
        raise UserError(f"--example: unknown example '{name}'. {suggest(name, EXAMPLES)}")
    return Draft(parse(Settings, {"data": {"source": name}, **EXAMPLES[name]}), {}, [])


def from_table(given: Raw) -> Draft:
    """`given` holds the keys of the `data` block that the user has answered."""
    wishes = parse(DataSettings, {"source": "table", **given}, "data")
    data = read_source(wishes)
    prepared = prepare(wishes, seed=0, data=data)
    places = {key: RAW / Path(path).name for key, path in wishes.files().items()}
    if places.get("test_path") == places["path"]:
        places["test_path"] = RAW / f"test_{places['path'].name}"
    found = {"target": data.target, "task": data.task, "columns": data.roles}
    block = wishes.model_dump() | found | {key: place.as_posix() for key, place in places.items()}
    preset = for_table(len(prepared.parts["train"].y), data.task == "regression")
    return Draft(
        parse(Settings, {"data": block, **preset}),
        {places[key]: Path(path) for key, path in wishes.files().items()},
        [*_summary(data), *(f"Warning: {note}" for note in prepared.summary.notes)],
    )


def _summary(data: Labelled) -> list[str]:
    task = f"{data.task}, {len(data.classes)} classes" if data.classes else data.task
    rows = [(name, guess.role, guess.reason) for name, guess in data.guesses.items()]
    unlisted = len(rows) - COLUMNS_LISTED
    return [
        f"{data.table.source}: {len(data.table):,} rows. Target '{data.target}': {task}.\n",
        tabulate(rows[:COLUMNS_LISTED], ("Column", "Role", "Why"), disable_numparse=True),
        *([f"... and {unlisted:,} more."] if unlisted > 0 else []),
        "\nCorrect any of this under `data` in params.yaml.",
    ]
