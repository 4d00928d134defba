"""Infers what each column is for, and what the task is."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uqstudy.data.settings import Role
from uqstudy.data.tables.dates import day_number
from uqstudy.data.tables.numbers import is_missing, readings
from uqstudy.data.tables.table import Cells, as_text, is_text

SAMPLE = 5000
MOSTLY = 0.9  # a column stays one of numbers or dates despite a few stray words
MAX_NUMBERED_CLASSES = 20
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|nr)\.?$|^id[\W_]|nummer$|^column \d+$|^unnamed)"
    r"|[a-z](Id|ID)$"
)
_POSTCODE_NAME = re.compile(r"(^|[\W_])(zip|plz|post(al)?)[\W_]?(code)?$", re.IGNORECASE)


@dataclass(frozen=True)
class InferredRole:
    role: Role
    reason: str = ""


def infer_role(name: str, cells: Cells) -> InferredRole:
    if (cells == cells[0]).all() or (cells != cells).all():
        return InferredRole("ignored", "constant")
    texts = _sample(cells)
    present = [text for text in texts if not is_missing(text)]
    if not present:
        return InferredRole("category")
    uniqueness = len(set(present)) / len(present)
    values = [min(found) for found in map(readings, present) if found]
    numeric = _mostly(len(values), len(present))
    if _IDENTIFIER_NAME.search(name) and all(value.is_integer() for value in values):
        return (
            InferredRole("identifier", "by its name")
            if uniqueness > 0.5
            else InferredRole("category")
        )
    if numeric:
        if _counts_rows(cells, values):
            return InferredRole("identifier", "numbers the rows")
        if not (_POSTCODE_NAME.search(name) or any(re.fullmatch(r"0\d+", t) for t in present)):
            return InferredRole("number")
    dates = sum(
        day_number(t, "dmy") is not None or day_number(t, "mdy") is not None for t in present
    )
    if _mostly(dates, len(present)):
        return InferredRole("date")
    wordy = np.mean([len(text.split()) for text in present]) > 3
    if wordy and uniqueness > 0.5:
        return InferredRole("ignored", "free text")
    if uniqueness > 0.95:
        return InferredRole("identifier", "nearly every value differs")
    return InferredRole("category")


def infer_task(cells: Cells) -> Literal["classification", "regression"]:
    present = [text for text in _sample(cells) if not is_missing(text)]
    values = [min(found) for found in map(readings, present) if found]
    levels = set(values)
    few = len(levels) <= min(MAX_NUMBERED_CLASSES, len(values) / 5)
    if not _mostly(len(values), len(present)) or len(levels) <= 2:
        return "classification"
    return "classification" if few and all(v.is_integer() for v in levels) else "regression"


def _sample(cells: Cells) -> list[str]:
    present = cells[cells != ""] if is_text(cells) else cells[~np.isnan(cells)]
    texts: list[str] = as_text(present[:: 1 + len(present) // SAMPLE]).tolist()
    return texts


def _mostly(count: int, total: int) -> bool:
    return count >= MOSTLY * total


def _counts_rows(cells: Cells, sampled: list[float]) -> bool:
    """Whether the values are whole, distinct and as good as consecutive."""
    whole = all(value.is_integer() for value in sampled) and len(set(sampled)) == len(sampled)
    span = max(sampled) - min(sampled) + 1
    return whole and 0.9 * len(cells) <= span <= 1.1 * len(cells)
