"""Class labels as people write them: in several spellings, and with gaps."""

import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.tables.numbers import is_missing, number, readings
from uqstudy.data.tables.table import Cells, Table, distinct, normalise_name, text_cells

NEVER_A_CLASS = {"", "nan", "nat", "<na>", "#n/a", "null", "\\n"}
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
MAX_LETTERS_MERGED = 4  # more single letters that come in both cases are an alphabet


def has_label(cells: Cells, task: str) -> NDArray[np.bool_]:
    """`NA`, `None` and `-` may be classes, unless the other labels are numbers."""
    texts, index = distinct(cells)
    others = [text for text in texts if not is_missing(text)]
    if task == "regression" or (len(others) > 1 and all(map(readings, others))):
        return np.array([not is_missing(text) for text in texts])[index]
    return np.array([text.casefold() not in NEVER_A_CLASS for text in texts])[index]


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
    return alike[0] if len(alike) == 1 else None


def _key(label: str) -> str:
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole else normalise_name(label)
