"""Saved progress, from which an interrupted stage goes on."""

import hashlib
import json
import math
import shutil
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from uqstudy.storage import FORMAT_VERSION, replacing

DIGEST_BYTES = hashlib.sha256().digest_size


class Checkpoints:
    """Holds JSON values with arrays in them. A file is a SHA-256 digest, then safetensors.

    Nothing is written in the first `seconds`, which are quicker redone than saved.
    """

    def __init__(self, folder: Path | None = None, seconds: float = math.inf) -> None:
        self.folder, self.seconds = folder, seconds
        self.start, self.seconds_recovered = perf_counter(), 0.0

    @classmethod
    def keyed(cls, parent: Path, key: Any, seconds: float) -> "Checkpoints":
        """For the work that `key` describes. What other work left in `parent` is removed."""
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
        with replacing(self.folder / name) as draft, draft.open("wb") as file:
            file.writelines([hashlib.sha256(packed).digest(), packed])

    def load(self, name: str) -> Any:
        """None if there is no sound checkpoint of this name."""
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
