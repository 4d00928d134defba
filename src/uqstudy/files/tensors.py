"""safetensors files that carry a checksum of their data."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from uqstudy.files.storage import damaged

CHECKSUM = "sha256"  # a key of the file's metadata, which is checked where it is present


def tensor_bytes(tensors: Any, save: Callable[..., bytes]) -> bytes:
    """`save` is that of `safetensors.torch` or `safetensors.numpy`."""
    return save(tensors, {CHECKSUM: _parts(save(tensors))[1]})


def read_tensors(path: Path, load: Callable[[bytes], Any]) -> Any:
    """Reads the whole file. Tensors that were mapped from it would change if it were rewritten."""
    try:
        content = path.read_bytes()
        header, checksum = _parts(content)
        if header.get("__metadata__", {}).get(CHECKSUM, checksum) == checksum:
            return load(content)
    except (OSError, ValueError, AttributeError, SafetensorError):
        pass
    raise damaged(path)


def array_bytes(arrays: Mapping[str, Any]) -> bytes:
    contiguous = {name: np.ascontiguousarray(values) for name, values in arrays.items()}
    return tensor_bytes(contiguous, safetensors.numpy.save)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    return read_tensors(path, safetensors.numpy.load)


def packed(value: Any) -> bytes:
    """Packs a JSON value, among which may be settings and arrays, as one safetensors file."""
    arrays: dict[str, Any] = {}

    def plain(own: Any) -> Any:
        if hasattr(own, "model_dump"):
            return own.model_dump()
        arrays[label := str(len(arrays))] = np.asarray(own, order="C")
        return {"$array": label}

    text = np.frombuffer(json.dumps(value, default=plain).encode(), np.uint8)
    return tensor_bytes(arrays | {"json": text}, safetensors.numpy.save)


def unpacked(path: Path) -> Any:
    arrays = read_arrays(path)
    if "json" not in arrays:
        raise damaged(path)
    return json.loads(
        arrays["json"].tobytes(), object_hook=lambda o: arrays.get(o.get("$array", ""), o)
    )


def _parts(content: bytes) -> tuple[dict[str, Any], str]:
    """Returns the JSON header, whose length is in the first 8 bytes, and the hash of the rest."""
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), hashlib.sha256(memoryview(content)[start:]).hexdigest()
