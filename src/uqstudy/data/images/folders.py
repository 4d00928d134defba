"""Finds the images under a folder, and their classes."""

import os
from dataclasses import dataclass
from pathlib import Path

from uqstudy.errors import UserError

SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
ABOVE_CLASSES = {"train": "train", "training": "train", "val": "train", "valid": "train",
                 "validation": "train", "test": "test", "testing": "test"}  # fmt: skip
MAX_IMAGES = 2_000_000
ByClass = dict[str, list[Path]]


@dataclass(frozen=True)
class ImageFolder:
    train: ByClass  # validation and calibration rows come out of these too
    test: ByClass | None


def images_under(folder: Path) -> list[Path]:
    """Lists the image files at any depth, in a fixed order, skipping hidden ones."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(filter(_visible, folders))
        shown = (Path(parent, name) for name in sorted(names) if _visible(name))
        found += [path for path in shown if path.suffix.lower() in SUFFIXES]
        if len(found) > MAX_IMAGES:
            raise UserError(f"{folder} is over the limit of {MAX_IMAGES:,} images. Use a sample.")
    return found


def some_images_under(folder: Path) -> list[Path]:
    if found := images_under(folder):
        return found
    kinds = ", ".join(sorted(suffix[1:] for suffix in SUFFIXES))
    raise UserError(f"{folder} has no image ({kinds}). Add some, or remove the folder.")


def read_folder(root: Path, test_root: Path | None) -> ImageFolder:
    tops = _folders_in(root)
    uses = [ABOVE_CLASSES.get(top.name.lower()) for top in tops]
    groups: dict[str | None, list[Path]] = {"train": [root], "test": []}
    if "train" in uses and any(map(_folders_in, tops)):
        groups = {u: [t for t, own in zip(tops, uses, strict=True) if own == u] for u in groups}
    train = _by_class(groups["train"])
    test = _by_class([test_root] if test_root else groups["test"])
    if len(train) < 2:
        raise UserError(
            f"{groups['train'][0]} has {len(train)} class folders, and a study needs at least two. "
            "Put each class's images in a folder of its name."
        )
    # Classes go by name, whatever its letter case, so one that the test rows lack shifts no label.
    names = {name.casefold(): name for name in train}
    for name, files in test.items():
        if name.casefold() not in names:
            raise UserError(
                f"{files[0].parent}: no training image has the class '{name}'. Rename or remove "
                "that folder, or give it as unfamiliar data."
            )
    return ImageFolder(train, {names[name.casefold()]: own for name, own in test.items()} or None)


def _by_class(parents: list[Path]) -> ByClass:
    found: ByClass = {}
    first_spelling: dict[str, str] = {}
    for folder in (child for parent in parents for child in _folders_in(parent)):
        name = first_spelling.setdefault(folder.name.casefold(), folder.name)
        found.setdefault(name, []).extend(some_images_under(folder))
    if parents and not found:
        raise UserError(f"{parents[0]} has no class folders. Put each class's images in its own.")
    return found


def _folders_in(parent: Path) -> list[Path]:
    if not parent.is_dir():
        raise UserError(f"There is no folder {parent}. Check the path.")
    return sorted(child for child in parent.iterdir() if child.is_dir() and _visible(child.name))


def _visible(name: str) -> bool:
    return not name.startswith((".", "__", "@eaDir"))
