"""Checkpoints, from which an interrupted stage resumes."""

import hashlib
import json
import math
import shutil
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from uqstudy.files.storage import FORMAT_VERSION
from uqstudy.files.writing import atomic_write

DIGEST_BYTES = hashlib.sha256().digest_size


class Checkpoints:
    """Saves and loads JSON values that may contain arrays, one file for each name.

    A file is a SHA-256 digest followed by safetensors. Without a folder nothing is saved. Nor is
    anything saved in the first `seconds`, because so little work is quicker to redo.
    """

    def __init__(self, folder: Path | None = None, seconds: float = math.inf) -> None:
        self.folder, self.seconds = folder, seconds
        self.start, self.seconds_recovered = perf_counter(), 0.0

    @classmethod
    def keyed(cls, parent: Path, key: Any, seconds: float) -> "Checkpoints":
        """Opens a folder named by the hash of `key`, and deletes the others in `parent`.

        `key` holds the settings, data and code of the work, so that changed work never resumes.
        """
        name = hashlib.sha256(json.dumps([FORMAT_VERSION, key]).encode()).hexdigest()[:16]
        for other in parent.glob("*"):
            if other.name != name:
                shutil.rmtree(other, ignore_errors=True)
        return cls(parent / name, seconds)

    def save(self, name: str, content: Any) -> None:
        elapsed = perf_counter() - self.start
        if self.folder is None or elapsed < self.seconds:
            return
        arrays: dict[str, Any] = {}

        def set_aside(array: Any) -> dict[str, str]:
            arrays[label := str(len(arrays))] = np.asarray(array, order="C")
            return {"$array": label}

        text = json.dumps([self.seconds_recovered + elapsed, content], default=set_aside)
        packed = save(arrays | {"json": np.frombuffer(text.encode(), np.uint8)})
        with atomic_write(self.folder / name) as draft, draft.open("wb") as file:
            file.writelines([hashlib.sha256(packed).digest(), packed])

    def load(self, name: str) -> Any:
        """Returns what was saved under this name, or None if it is absent or damaged."""
        if self.folder is None or not (self.folder / name).is_file():
            return None
        with (self.folder / name).open("rb") as file:
            digest, packed = file.read(DIGEST_BYTES), file.read()
        if hashlib.sha256(packed).digest() != digest:
            print(f"Warning: the checkpoint {self.folder / name} is damaged. That work is redone.")
            return None
        arrays = load(packed)
        seconds, content = json.loads(
            arrays["json"].tobytes(), object_hook=lambda o: arrays.get(o.get("$array", ""), o)
        )
        self.seconds_recovered = max(self.seconds_recovered, seconds)
        return content
