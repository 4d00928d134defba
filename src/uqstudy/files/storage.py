"""JSON files that carry a format version, and folders that list their files with their hashes."""

import json
from pathlib import Path
from typing import Any, TypeVar

from uqstudy.errors import UserError
from uqstudy.files.hashes import file_hashes
from uqstudy.files.migration import migrated
from uqstudy.files.writing import OF_FILE_BROWSERS, write_together

T = TypeVar("T")
FORMAT_VERSION = 3
LISTING = "files.json"


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def versioned_bytes(content: dict[str, Any]) -> bytes:
    return json_bytes({"format_version": FORMAT_VERSION, **content})


def write_json(path: Path, content: Any) -> None:
    write_together(path.parent, {path.name: json_bytes(content)})


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_together(path.parent, {path.name: versioned_bytes(content)})


def read_versioned(path: Path) -> dict[str, Any]:
    """Reads a JSON file of any format so far, and returns its content in the current one."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content.pop("format_version")
        if version <= FORMAT_VERSION:
            return migrated(path.name, content, version)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path) from None
    raise UserError(
        f"{path} has format version {version}, and this uqstudy reads up to version "
        f"{FORMAT_VERSION}. Upgrade uqstudy."
    )


def read_model(path: Path, shape: type[T]) -> T:
    """Reads a versioned JSON file, and validates it as the pydantic type `shape`."""
    from uqstudy.options import parse

    content = read_versioned(path)
    try:
        return parse(shape, content)
    except UserError:
        raise damaged(path) from None


def damaged(path: Path) -> UserError:
    state = "damaged, changed or from elsewhere" if path.exists() else "missing"
    return UserError(
        f"{path} is {state}. Copy it again, or restore it in its study with `dvc checkout`."
    )


def write_listing(folder: Path) -> None:
    write_versioned(folder / LISTING, {"files": file_hashes(folder)})


def read_listing(folder: Path) -> dict[str, str]:
    listing = read_versioned(folder / LISTING).get("files")
    if not isinstance(listing, dict):
        raise damaged(folder / LISTING)
    return listing


def changed_files(folder: Path, listing: dict[str, str]) -> list[str]:
    """Returns the files that are missing, changed or not listed."""
    now = file_hashes(folder)
    differing = (name for name in now | listing if now.get(name) != listing.get(name))
    return [name for name in differing if Path(name).name not in (LISTING, *OF_FILE_BROWSERS)]
