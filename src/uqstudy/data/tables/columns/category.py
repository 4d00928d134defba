"""Columns of categories."""

from collections import Counter
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.arrays import namespace
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.columns.column import USUAL_GAPS, Column, Status, Values
from uqstudy.data.tables.numbers import is_missing, number
from uqstudy.data.tables.table import FLAGS, PLAIN_NUMBER, Table, distinct, normalise_name

MAX_LEVELS = 10_000


class CategoryColumn(Column):
    """A code for each level, the empty cell included. Rare and unseen ones share code 0."""

    role: Literal["category"] = "category"
    levels: list[str]

    @classmethod
    def fit(cls, name: str, table: Table, parse_options: ParseOptions) -> Self:
        texts, index = distinct(table[name])
        counts = Counter(dict(zip(texts, np.bincount(index).tolist(), strict=True)))
        enough = 2 if len(table) < 1000 else 5
        common = sorted((-count, level) for level, count in counts.items() if count >= enough)
        levels = [level for _, level in common[:MAX_LEVELS]]
        return cls(name=name, often_empty=counts[""] >= USUAL_GAPS * len(table), levels=levels)

    def read(self, table: Table, parse_options: ParseOptions) -> tuple[Values, NDArray[Any]]:
        texts, index = distinct(table[self.name])
        codes = np.array(list(map(self._code, texts)), np.float64)[index]
        ambiguous = np.zeros(len(table), np.bool_)
        if self._by_value and (typed := table.came_as_numbers(self.name)).any():
            alike = [self._by_value.get(number(text, "point"), []) for text in texts]
            only = np.array([own[0] if len(own) == 1 else 0 for own in alike])[index]
            codes = np.where(typed & (codes == 0), only, codes)
            ambiguous = typed & np.array([len(own) > 1 for own in alike])[index]
        empty = np.array([not text for text in texts], np.bool_)[index]
        return codes[:, None], np.where(ambiguous, Status.AMBIGUOUS, self.status_of(codes, empty))

    def example(self) -> str:
        return self.levels[0] if self.levels else ""

    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return self.status_of(inputs[:, 0], inputs[:, 0] == self._codes.get("", -1))

    def status_of(self, codes: Any, empty: Any) -> Any:
        status = (codes == 0) * int(Status.RARE_LEVEL)
        return (
            status if self.often_empty else namespace(codes).where(empty, int(Status.EMPTY), status)
        )

    @cached_property
    def _by_value(self) -> dict[float | None, list[int]]:
        """The codes of the levels that spell each number: `pandas.read_csv` turns 007 into 7."""
        codes: dict[float | None, list[int]] = {}
        for code, level in enumerate(self.levels, 1):
            if PLAIN_NUMBER.fullmatch(level):
                codes.setdefault(float(level), []).append(code)
        return codes

    def _code(self, text: str) -> int:
        return self._codes.get(text) or self._other_forms.get(normalise_name(text), 0)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels, 1)}

    @cached_property
    def _other_forms(self) -> dict[str, int]:
        """Excel turns True to TRUE, and pandas writes 7 as 7.0 in a column that has gaps."""
        forms = {normalise_name(level): code for level, code in reversed(self._codes.items())}
        filled = {form: code for form, code in forms.items() if not is_missing(form)}
        if {FLAGS.get(form) for form in filled} == {False, True}:
            flags = {FLAGS[form]: code for form, code in filled.items()}
            return {form: flags[truth] for form, truth in FLAGS.items()} | forms
        if all(form.removeprefix("-").isdecimal() for form in filled):
            return {f"{form}.0": code for form, code in filled.items()} | forms
        return forms
