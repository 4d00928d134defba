"""Fits a study's novelty detector once, for every run of `evaluate` and `export`."""

import hashlib
import shutil
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from uqstudy.data.prepared import AnySchema
from uqstudy.errors import UserError
from uqstudy.files.fingerprint import code_fingerprint
from uqstudy.files.writing import atomic_write
from uqstudy.novelty.detector import NoveltyDetector
from uqstudy.study.layout import CACHE

FOLDER = CACHE / "novelty"


def cached_detector(train: NDArray[Any], schema: AnySchema) -> NoveltyDetector:
    digest = hashlib.sha256(train.data)
    digest.update(
        repr([schema.model_dump(), *map(code_fingerprint, ("prepare", "evaluate"))]).encode()
    )
    file = FOLDER / digest.hexdigest()[:16]
    with suppress(UserError):  # it is missing or damaged
        return NoveltyDetector.load(file, schema)
    detector = NoveltyDetector.fit(train, schema)
    shutil.rmtree(FOLDER, ignore_errors=True)
    with atomic_write(file) as draft:
        detector.save(draft)
    return detector
