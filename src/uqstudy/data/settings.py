"""The `data` block of `params.yaml`."""

import codecs
from typing import Literal, Self

from pydantic import Field, model_validator

from uqstudy.data.builtin import BUILT_IN
from uqstudy.options import Options, refusal, suggest

Role = Literal["number", "category", "date", "identifier", "ignored"]
DateOrder = Literal["dmy", "mdy"]
Decimal = Literal["point", "comma"]


class Split(Options):
    validation: float = Field(0.1, gt=0, lt=1, description="chooses epochs and the method")
    calibration: float = Field(0.1, ge=0, lt=1, description="sets the guarantees; 0 turns them off")
    test: float = Field(0.2, gt=0, lt=1, description="only reports")

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if self.validation + self.calibration + self.test > 0.95:
            raise refusal("test", "the three shares should add up to at most 0.95. Lower one.")
        return self


class Spelling(Options):
    """Answers for a file that leaves them open."""

    encoding: str | None = Field(None, description="such as cp1252; null detects it")
    decimal: Decimal | None = Field(None, description="point or comma, if 1.234 is ambiguous")
    date_order: DateOrder | None = Field(None, description="dmy or mdy, if 01/02/2024 is")

    @model_validator(mode="after")
    def _know_the_encoding(self) -> Self:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            problem = f"unknown encoding '{self.encoding}'. Use a name such as utf-8 or cp1252."
            raise refusal("encoding", problem) from None
        return self


class DataSettings(Spelling):
    source: str = Field("digits", description="a built-in set, or table")
    rows: int | None = Field(None, ge=50, le=10_000_000, description="of a generated set")
    path: str = Field("data/raw", description="your file; built-in sets leave it unused")
    test_path: str | None = Field(None, description="a separate test file, in place of split.test")
    target: str | None = None
    task: Literal["auto", "classification", "regression"] = Field(
        "auto", description="classification or regression"
    )
    group: str | None = Field(None, description="a column whose values stay within one split")
    time: str | None = Field(None, description="a column to split by: the latest rows test")
    columns: dict[str, Role] = Field(
        {}, description="number, category, date, identifier or ignored"
    )
    split: Split = Split()

    @model_validator(mode="after")
    def _split_one_way(self) -> Self:
        if self.group and self.time:
            raise refusal("group", "rows are split by group or by time, not both. Set one to null.")
        return self

    @model_validator(mode="after")
    def _suit_the_source(self) -> Self:
        built_in = BUILT_IN.get(self.source)
        if built_in is None and self.source != "table":
            allowed = suggest(self.source, [*BUILT_IN, "table"])
            raise refusal("source", f"unknown source '{self.source}'. {allowed}")
        if self.rows and not (built_in and built_in.rows):
            raise refusal("rows", f"{self.source} is not a generated set. Set this to null.")
        if built_in is None:
            if self.target is None:
                raise refusal("target", "is needed: name the column to predict.")
            return self
        for key in ("test_path", "target", "group", "time", "columns"):
            if getattr(self, key):
                raise refusal(key, "applies to your own file only. Set data.source to table.")
        if self.task not in ("auto", built_in.task):
            raise refusal("task", f"should be auto or {built_in.task} for {self.source}.")
        return self

    def files(self) -> dict[str, str]:
        """The user's files, by the key that names them."""
        named = {"path": self.path, "test_path": self.test_path}
        return {} if self.source in BUILT_IN else {k: path for k, path in named.items() if path}
