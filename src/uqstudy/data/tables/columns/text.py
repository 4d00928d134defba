"""Columns of free text."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.encoders.encoder import Encoder, Scaling
from uqstudy.data.tables.columns.column import USUAL_GAPS, Column, Status
from uqstudy.data.tables.table import Table, as_text, distinct


class TextColumn(Column):
    """An encoder's scaled features, and last a flag for an empty cell."""

    role: Literal["text"] = "text"
    scaling: Scaling

    @property
    def width(self) -> int:
        return len(self.scaling.centre) + 1

    @classmethod
    def fit(cls, name: str, table: Table, encoder: Encoder) -> Self:
        texts, index = distinct(table[name])
        empty = (as_text(table[name]) == "").mean()
        scaling = Scaling.fit(encoder.embed_texts(texts)[0][index])
        return cls(name=name, often_empty=bool(empty >= USUAL_GAPS), scaling=scaling)

    def read(self, table: Table, encoder: Encoder) -> tuple[NDArray[Any], NDArray[Any]]:
        texts, index = distinct(table[self.name])
        features, cut = encoder.embed_texts(texts)
        empty = np.array([not text for text in texts], np.float32)
        inputs = np.column_stack([self.scaling(features), empty])
        return inputs[index], np.where(cut, Status.CUT_SHORT, self.status(inputs))[index]

    def example(self) -> str:
        return "Some text"

    def status(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return np.where((inputs[:, -1] == 1) & (not self.often_empty), Status.EMPTY, Status.USUAL)
