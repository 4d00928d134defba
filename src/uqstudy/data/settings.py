"""The `data` block of `params.yaml`."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from uqstudy.data.builtin import BUILT_IN
from uqstudy.errors import SettingError
from uqstudy.options import (
    HELD_OUT,
    KEY_PATTERN,
    UNFAMILIAR,
    Options,
    TaskName,
    key_error,
    listed,
    suggest,
)

MAX_TARGETS = 1000
Role = Literal["number", "category", "date", "text", "identifier", "ignored"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Decimal = Literal["point", "comma"]
_OF_ENCODER = {"encoder", "encoder_revision"}
_OF_IMAGES = {*_OF_ENCODER, "image_size", "channels", "hold_out", "unfamiliar_path"}
KEYS_OF_SOURCE = {
    "table": {
        "test_path",
        "target",
        "order",
        "target_range",
        "missing",
        "hold_out",
        "unfamiliar_path",
        "group",
        "new_groups",
        "group_copies",
        "time",
        "series",
        "season",
        "weight",
        "exposure",
        "columns",
        "encoding",
        "decimal",
        "date_order",
        "header",
        "sheet",
        *_OF_ENCODER,
    },
    "images": {"test_path", *_OF_IMAGES},
    "cifar10": _OF_IMAGES,
}


def _as_names(names: Any) -> Any:
    if names is None:
        return []
    return [names] if isinstance(names, str) else names


def _one_or_several(names: Any) -> Any:
    return (names[0] if names else None) if isinstance(names, list) and len(names) < 2 else names


class Split(Options):
    """The shares of the rows that are held out, and the folds."""

    folds: int | None = Field(
        None, ge=2, le=20, description="each repeat validates on one, and trains on the rest"
    )
    validation: float = Field(0.1, gt=0, lt=1, description="chooses epochs and the method")
    calibration: float = Field(0.1, ge=0, lt=1, description="untouched rows for the guarantees")
    test: float = Field(0.2, ge=0, lt=1, description="only reports")

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if sum(self.shares(separate_test=False).values()) > 0.95:
            count = "two" if self.folds else "three"
            raise key_error("test", f"the {count} shares should add up to at most 0.95. Lower one.")
        return self

    def shares(self, separate_test: bool) -> dict[str, float]:
        """The share of the rows for each held-out part, in the order in which they are taken."""
        return {
            "test": 0 if separate_test else self.test,
            "calibration": self.calibration,
            "validation": 0 if self.folds else self.validation,
        }

    def unused_keys(self) -> set[str]:
        return {"validation"} if self.folds else set()


class ParseOptions(Options):
    """What the user says about a file's format, where it is ambiguous."""

    encoding: str | None = Field(None, description="such as cp1252; null detects it")
    decimal: Decimal | None = Field(None, description="point or comma: how to read 1.234")
    date_order: DateOrder | None = Field(None, description="dmy, mdy or ymd: how to read 01/02/24")
    header: bool = Field(True, description="false names the columns 'column 1' and so on")
    sheet: Annotated[str, BeforeValidator(str)] | None = Field(
        None, description="of a workbook; null takes the first that has the target"
    )

    @model_validator(mode="after")
    def _know_the_encoding(self) -> Self:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            problem = f"unknown encoding '{self.encoding}'. Use a name such as utf-8 or cp1252."
            raise key_error("encoding", problem) from None
        return self


class DataSettings(ParseOptions):
    """The section `data`: where the rows come from, what their columns mean, and their split."""

    source: str = Field("digits", description="a built-in set, table or images")
    rows: int | None = Field(None, ge=50, le=10_000_000, description="of a generated set")
    path: str = Field("data/raw", description="your file or folder; built-in sets leave it unused")
    test_path: str | None = Field(None, description="separate test data, in place of split.test")
    target: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = None
    order: list[Annotated[str, BeforeValidator(str)]] = Field(
        [], description="the classes from lowest to highest, if they are grades"
    )
    task: Literal["auto", TaskName] = Field(
        "auto", description="classification, regression, count or labels"
    )
    target_range: list[float | None] | None = Field(
        None, min_length=2, max_length=2, description="bounds of a real target, such as [0, null]"
    )
    missing: list[Annotated[str, BeforeValidator(str)]] = Field(
        [], description="values of the target that stand for a gap, such as 999999"
    )
    group: str | None = Field(None, description="a column whose values stay within one split")
    new_groups: Literal["all", "some"] = Field(
        "all", description="of new rows. With some, the group is an input too"
    )
    group_copies: bool = Field(True, description="copies of a row stay within one split too")
    time: str | None = Field(None, description="a column to split by: the latest rows test")
    series: Annotated[list[str], BeforeValidator(_as_names)] = Field(
        [], max_length=4, description="with a time: the columns that name a series"
    )
    season: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"] = Field(
        "auto", description="steps in a season; 1 for none"
    )
    weight: str | None = Field(None, description="a column of row weights")
    exposure: str | None = Field(None, description="a count's mean is proportional to this column")
    columns: dict[str, Role] = Field(
        {}, description="number, category, date, text, identifier or ignored"
    )
    encoder: str | None = Field(
        None, description="for images or text: a Hugging Face model or a folder"
    )
    encoder_revision: str | None = Field(None, description="that model's commit")
    image_size: int = Field(32, ge=4, le=512, description="every image is squeezed to this square")
    channels: Literal[1, 3] = Field(3, description="1 for grey, 3 for colour")
    hold_out: list[Annotated[str, BeforeValidator(str)]] = Field(
        [], description="classes kept from training, to measure their detection"
    )
    unfamiliar_path: str | dict[str, str] | None = Field(
        None, description="other rows or images, likewise; or {name: path}"
    )
    split: Split = Split()

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @model_validator(mode="after")
    def _suit_the_targets(self) -> Self:
        if len(self.targets) > MAX_TARGETS:
            problem = f"names {len(self.targets):,} columns, and the limit is {MAX_TARGETS:,}."
            raise key_error(
                "target", f"{problem} The first too many is '{self.targets[MAX_TARGETS]}'."
            )
        if len(self.targets) > 1:
            if self.task == "classification":
                problem = "several targets are numbers, or labels that are yes or no."
                raise key_error("task", f"{problem} Use auto, regression, count or labels.")
            for key in ("order", "time", "series", "hold_out"):
                if getattr(self, key):
                    raise key_error(
                        key, "works with one target only. Remove it, or name one target."
                    )
            if self.new_groups == "some":
                raise key_error("new_groups", "should be all, because there are several targets.")
        elif self.task == "labels":
            raise key_error("task", "labels needs several targets. For one, use classification.")
        if self.order and (self.exposure or self.task not in ("auto", "classification")):
            raise key_error("order", "is for classes. Remove it, or set task to classification.")
        return self

    @property
    def of_images(self) -> bool:
        return self.source in ("images", "cifar10")

    @property
    def shares(self) -> dict[str, float]:
        """Rolling origins calibrate on the rows after each origin, so no others are set aside."""
        rolling = {"calibration": 0.0} if self.time and self.split.folds else {}
        return self.split.shares(bool(self.test_path)) | rolling

    def unused_keys(self) -> set[str]:
        """The keys that do not apply to this source."""
        of_built_in = {"hold_out", "rows"} if self.is_generated else {"hold_out"}
        used = KEYS_OF_SOURCE.get(self.source, of_built_in)
        unused = {"rows"}.union(*KEYS_OF_SOURCE.values()) - used
        return unused | {"image_size", "channels"} if self.encoder else unused

    @property
    def text_columns(self) -> list[str]:
        return [name for name, role in self.columns.items() if role == "text"]

    @model_validator(mode="after")
    def _give_text_an_encoder(self) -> Self:
        if self.text_columns and not self.encoder:
            problem = f"is needed for the text in '{self.text_columns[0]}'."
            raise key_error("encoder", f"{problem} Name a model, or pass --encoder auto to init.")
        return self

    @property
    def is_generated(self) -> bool:
        """Whether the rows are made up for the study, so that no network has seen them."""
        return self.source in BUILT_IN and BUILT_IN[self.source].rows is not None

    @model_validator(mode="after")
    def _order_the_range(self) -> Self:
        low, high = self.target_range or (None, None)
        if low is not None and high is not None and low >= high:
            raise key_error(
                "target_range", "should be [lowest, highest], with the lower one first."
            )
        return self

    @model_validator(mode="after")
    def _suit_the_source(self) -> Self:
        if self.source not in [*BUILT_IN, *KEYS_OF_SOURCE]:
            allowed = suggest(self.source, [*BUILT_IN, *KEYS_OF_SOURCE])
            raise key_error("source", f"unknown source '{self.source}'. {allowed}")
        for key in sorted(self.unused_keys()):
            if getattr(self, key) != DataSettings.model_fields[key].default:
                raise key_error(key, f"does not apply to the source {self.source}. Remove it.")
        if self.source == "table" and self.target is None:
            raise key_error("target", "is needed: name the column to predict.")
        if self.exposure and self.task not in ("auto", "count"):
            raise key_error("task", "should be count, because only a count has an exposure.")
        if self.task != "auto" and self.known_task() not in (None, self.task):
            raise key_error("task", f"should be auto or {self.known_task()} for {self.source}.")
        return self

    def check_structure(self) -> None:
        """Raises if a key lacks the group or the time that it is about. `init` may yet find it."""
        if self.new_groups == "some" and not self.group:
            raise SettingError("data.new_groups", "needs data.group. Name one, or set this to all.")
        for key, given in (("series", self.series), ("season", self.season != "auto")):
            if given and not self.time:
                problem = "needs a time. Name its column with --time or data.time."
                raise SettingError(f"data.{key}", problem)

    def known_task(self) -> TaskName | None:
        """The task, if it is known without reading the data."""
        if self.source in BUILT_IN:
            return BUILT_IN[self.source].task
        if self.exposure:
            return "count"
        if self.of_images or self.order:
            return "classification"
        return None if self.task == "auto" else self.task

    @property
    def unfamiliar_paths(self) -> dict[str, str]:
        if isinstance(self.unfamiliar_path, dict):
            return self.unfamiliar_path
        return {UNFAMILIAR: self.unfamiliar_path} if self.unfamiliar_path else {}

    @model_validator(mode="after")
    def _name_the_unfamiliar_sets(self) -> Self:
        for name in self.unfamiliar_paths:
            if name == HELD_OUT or not re.fullmatch(KEY_PATTERN, name):
                problem = (
                    f"should be a letter and up to 39 letters, digits, _ or -, not {HELD_OUT}."
                )
                raise key_error("unfamiliar_path", f"the name '{name}' {problem}")
        return self

    def describe_novel(self) -> dict[str, str]:
        """Says where each set of rows comes from that no method has learned."""
        kind = "folder" if self.of_images else "file"
        names = [f"'{name}'" for name in self.hold_out]
        held_out = f"the held-out class{'es' if len(names) > 1 else ''} {listed(names)}"
        files = {n: f"the {kind} '{Path(path).name}'" for n, path in self.unfamiliar_paths.items()}
        return ({HELD_OUT: held_out} if names else {}) | files

    def files(self) -> dict[str, str]:
        """The user's files and folders, by the key that names them."""
        data_path = self.path if self.source in ("table", "images") else None
        paths = {"path": data_path, "test_path": self.test_path}
        unfamiliar = self.unfamiliar_path
        if isinstance(unfamiliar, dict):
            paths |= {f"unfamiliar_path.{name}": path for name, path in unfamiliar.items()}
        else:
            paths["unfamiliar_path"] = unfamiliar
        return {key: path for key, path in paths.items() if path}
