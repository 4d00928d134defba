"""JSON files that carry a format version."""

import json
from pathlib import Path
from typing import Any, TypeVar

from uqstudy.errors import UserError
from uqstudy.files.writing import write_together

T = TypeVar("T")
FORMAT_VERSION = 1


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def versioned_bytes(content: dict[str, Any]) -> bytes:
    return json_bytes({"format_version": FORMAT_VERSION, **content})


def write_json(path: Path, content: Any) -> None:
    write_together(path.parent, {path.name: json_bytes(content)})


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_together(path.parent, {path.name: versioned_bytes(content)})


def read_versioned(path: Path) -> dict[str, Any]:
    """Reads a JSON file, checks its format version and returns the other keys."""
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = content.pop("format_version")
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path) from None
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this uqstudy reads version "
            f"{FORMAT_VERSION}. Upgrade uqstudy."
        )
    return content


def read_model(path: Path, shape: type[T]) -> T:
    """Reads a versioned JSON file, and validates it as the pydantic type `shape`."""
    from uqstudy.config.options import parse  # a stage with nothing to do needs no pydantic

    content = read_versioned(path)
    try:
        return parse(shape, content)
    except UserError:
        raise damaged(path) from None


def damaged(path: Path) -> UserError:
    state = "damaged" if path.exists() else "missing"
    return UserError(
        f"{path} is {state}. Copy it again, or restore it in its study with `dvc checkout`."
    )
