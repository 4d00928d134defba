"""Encoded rows on disk, as the later stages read them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import Options
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.tables.schema import Schema
from uqstudy.files.storage import read_model, write_versioned

PARTS = ("train", "validation", "calibration", "test")
MAX_CLASSES = 1000
AnySchema = Schema | ImageSchema


@dataclass(frozen=True)
class Part:
    x: NDArray[Any]  # encoded columns in float32, or images as bytes
    y: NDArray[Any]  # class codes, or real targets in float64


class Summary(Options):
    description: str
    split: str
    notes: list[str]
    true_nll: float | None = None  # of the test rows, where the density is known
    novel: str | None = None  # where the novel images are from


@dataclass(frozen=True)
class Prepared:
    parts: dict[str, Part]
    schema: AnySchema
    summary: Summary
    novel: NDArray[np.uint8] | None = None  # images of no training class

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(part.y) for name, part in self.parts.items()}

    def save(self, folder: Path) -> None:
        write_versioned(folder / "schema.json", self.schema.model_dump())
        write_versioned(folder / "summary.json", self.summary.model_dump())
        for name, part in self.parts.items():
            np.save(folder / f"{name}_x.npy", part.x)
            np.save(folder / f"{name}_y.npy", part.y)
        if self.novel is not None:
            np.save(folder / "novel.npy", self.novel)

    @classmethod
    def load(cls, folder: Path) -> "Prepared":
        def array(name: str) -> Any:
            return np.load(folder / f"{name}.npy", mmap_mode="c")

        summary = read_model(folder / "summary.json", Summary)
        return cls(
            {name: Part(array(f"{name}_x"), array(f"{name}_y")) for name in PARTS},
            read_model(folder / "schema.json", AnySchema),  # type: ignore[arg-type]
            summary,
            array("novel") if summary.novel else None,
        )

    @cached_property
    def digest(self) -> str:
        """A hash of all the encoded rows."""
        digest = hashlib.sha256()
        for name in PARTS:
            digest.update(self.parts[name].x.data)
            digest.update(self.parts[name].y.data)
        if self.novel is not None:
            digest.update(self.novel.data)
        return digest.hexdigest()[:16]
