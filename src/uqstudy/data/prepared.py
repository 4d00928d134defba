"""Encoded rows on disk, as the later stages read them."""

import hashlib
import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import Options
from uqstudy.data.encoders import encoder
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.tables.schema import Schema
from uqstudy.files.storage import read_model, write_versioned

PARTS = ("train", "validation", "calibration", "test")
MAX_CLASSES = 1000
MAX_NOVEL, MAX_SHOWN = 5000, 500
NO_FOLD = -1
AnySchema = Schema | ImageSchema


@dataclass(frozen=True)
class Part:
    x: NDArray[Any]  # encoded columns in float32, or images as bytes
    y: NDArray[Any]  # class codes, or real targets in float64
    row: NDArray[np.int64]  # each row's number in its file
    # With folds: the fold of a training row, or the one that a test row joins in a refit.
    fold: NDArray[np.intp]

    @classmethod
    def of(cls, x: NDArray[Any], y: NDArray[Any], row: NDArray[np.int64] | None = None) -> "Part":
        """Rows that are in no fold, and by default numbered from 1."""
        return cls(x, y, np.arange(len(y)) + 1 if row is None else row, np.full(len(y), NO_FOLD))

    def take(self, rows: NDArray[Any] | slice) -> "Part":
        return Part(**{name: values[rows] for name, values in vars(self).items()})

    def joined(self, other: "Part") -> "Part":
        return Part(**{n: np.concatenate([v, getattr(other, n)]) for n, v in vars(self).items()})

    def sample(self, most: int) -> "Part":
        """At most this many rows, evenly spaced."""
        return self.take(slice(None, None, max(1, math.ceil(len(self.y) / most))))


class Summary(Options):
    description: str
    split: str
    notes: list[str]
    folds: int | None = None
    true_nll: float | None = None  # of the test rows, where the density is known
    novel: str | None = None  # where the novel rows are from


class Originals(Options):
    """What the report needs of the images or texts that an encoder has turned into features."""

    shown: dict[str, str]  # by test row: a PNG in base64, or the start of a text
    corrupted_rows: list[int] = []  # the test rows of `Prepared.corrupted`
    seconds: float  # that the encoder took for all rows


@dataclass(frozen=True)
class Prepared:
    parts: dict[str, Part]
    schema: AnySchema
    summary: Summary
    novel: NDArray[Any] | None = None  # rows of held-out classes, or from `unfamiliar_path`
    originals: Originals | None = None
    corrupted: NDArray[Any] | None = None  # features of a few images: (corruptions, rows, width)

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(part.y) for name, part in self.parts.items()}

    @property
    def folds(self) -> int | None:
        return self.summary.folds

    def split_for(self, repeat: int) -> tuple[Part, Part]:
        """Returns the rows that this repeat trains on, and those that it validates on."""
        train = self.parts["train"]
        if not self.folds:
            return train, self.parts["validation"]
        return train.take(train.fold != repeat % self.folds), self.validation_for(repeat)

    def validation_for(self, repeat: int) -> Part:
        train = self.parts["train"]
        if not self.folds:
            return self.parts["validation"]
        return train.take(train.fold == repeat % self.folds)

    def for_refit(self) -> "Prepared":
        """Returns the same data with the test rows among the training rows."""
        train, test = self.parts["train"], self.parts["test"]
        parts = {"train": train.joined(test), "test": test.take(slice(0))}
        return replace(self, parts=self.parts | parts)

    def save(self, folder: Path) -> None:
        write_versioned(folder / "schema.json", self.schema.model_dump())
        write_versioned(folder / "summary.json", self.summary.model_dump())
        for name, part in self.parts.items():
            for field, values in vars(part).items():
                np.save(folder / f"{name}_{field}.npy", values)
        for name, extra in {"novel": self.novel, "corrupted": self.corrupted}.items():
            if extra is not None:
                np.save(folder / f"{name}.npy", extra)
        if self.schema.encoder and self.originals:
            self.schema.encoder.save(folder)
            write_versioned(folder / "originals.json", self.originals.model_dump())

    @classmethod
    def load(cls, folder: Path) -> "Prepared":
        def array(name: str) -> Any:
            return np.load(folder / f"{name}.npy", mmap_mode="c")

        summary = read_model(folder / "summary.json", Summary)
        schema: AnySchema = read_model(folder / "schema.json", AnySchema)  # type: ignore[arg-type]
        originals = None
        if schema.encoder:
            schema.encoder.attach(folder / encoder.FOLDER)
            originals = read_model(folder / "originals.json", Originals)
        return cls(
            {name: Part(*(array(f"{name}_{f.name}") for f in fields(Part))) for name in PARTS},
            schema,
            summary,
            array("novel") if summary.novel else None,
            originals,
            array("corrupted") if originals and originals.corrupted_rows else None,
        )

    @cached_property
    def digest(self) -> str:
        """A hash of all the encoded rows."""
        digest = hashlib.sha256()
        for name in PARTS:
            digest.update(self.parts[name].x.data)
            digest.update(self.parts[name].y.data)
            digest.update(self.parts[name].fold.data)
        if self.novel is not None:
            digest.update(np.ascontiguousarray(self.novel).data)
        return digest.hexdigest()[:16]


def thinned_novel(rows: Any) -> Any:
    """Evenly spaced rows of a list or an array, up to the limit."""
    return rows[:: max(1, math.ceil(len(rows) / MAX_NOVEL))]


def rows_shown(rows: int) -> range:
    """The test rows among which the gallery of an encoder's study chooses."""
    return range(0, rows, math.ceil(rows / MAX_SHOWN))
