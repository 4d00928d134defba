"""Finds the images under a folder, and their classes."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path

from uqstudy.data.tables.table import normalise_name
from uqstudy.errors import UserError
from uqstudy.files.writing import OF_FILE_BROWSERS
from uqstudy.options import listing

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
    ".avif",
    ".pgm",
    ".ppm",
}
ABOVE_CLASSES = {"train": "train", "training": "train", "val": "train", "valid": "train",
                 "validation": "train", "test": "test", "testing": "test"}  # fmt: skip
MAX_IMAGES = 2_000_000
ByClass = dict[str, list[Path]]


@dataclass(frozen=True)
class ImageFolder:
    """A folder's image files, by use and class."""

    train: ByClass  # validation and calibration rows come out of these too
    test: ByClass | None
    notes: list[str]  # on the files that are in neither


def images_under(folder: Path) -> list[Path]:
    """Lists the image files at any depth, in a fixed order, skipping hidden ones."""
    paths = list(
        islice(
            (file for file in _files_under(folder) if file.suffix.lower() in SUFFIXES),
            MAX_IMAGES + 1,
        )
    )
    if len(paths) > MAX_IMAGES:
        raise UserError(f"{folder} is over the limit of {MAX_IMAGES:,} images. Use a sample.")
    return paths


def _kind_of_unread(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix in SUFFIXES:
        return "outside the class folders"
    return suffix or "without a suffix"


def unread_note(folder: Path, read: Iterable[Path]) -> list[str]:
    """Counts the folder's other files by their kind."""
    unread = sorted(set(_files_under(folder)).difference(read))
    kinds = Counter(map(_kind_of_unread, unread))
    counts = listing(f"{count:,} {kind}" for kind, count in kinds.most_common())
    advice = " Convert HEIC photos to JPEG." if {".heic", ".heif"} & set(kinds) else ""
    return (
        [f"Files in {folder.name} that are not read ({len(unread):,}): {counts}.{advice}"]
        if unread
        else []
    )


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(filter(_visible, folders))
        yield from (Path(parent, name) for name in sorted(names) if _visible(name))


def some_images_under(folder: Path) -> list[Path]:
    if images := images_under(folder):
        return images
    kinds = ", ".join(sorted(suffix[1:] for suffix in SUFFIXES))
    raise UserError(f"{folder} has no image ({kinds}). Add some, or remove the folder.")


def read_folder(root: Path, test_root: Path | None) -> ImageFolder:
    tops = _folders_in(root)
    uses = [ABOVE_CLASSES.get(top.name.lower()) for top in tops]
    groups: dict[str | None, list[Path]] = {"train": [root], "test": []}
    if _are_parts_of_a_split(tops, uses):
        groups = {u: [t for t, use in zip(tops, uses, strict=True) if use == u] for u in groups}
    train = _by_class(groups["train"])
    test = _by_class([test_root] if test_root else groups["test"])
    if len(train) < 2:
        raise UserError(
            f"{groups['train'][0]} has {len(train)} class folders, and a study needs at least two. "
            "Put each class's images in a folder of its name."
        )
    test = _named_as(list(train), test)
    read = [file for part in (train, test) for files in part.values() for file in files]
    notes = [note for folder in (root, test_root) if folder for note in unread_note(folder, read)]
    return ImageFolder(train, test or None, notes)


def labelled_images(
    folder: Path, classes: list[str], max_images: int
) -> tuple[list[Path], list[int]]:
    """The files of a further folder of these classes, evenly thinned, and their classes' codes."""
    by_class = _named_as(classes, _by_class([folder]))
    files = [file for of_class in by_class.values() for file in of_class]
    codes = [classes.index(name) for name, of_class in by_class.items() for _ in of_class]
    step = math.ceil(len(files) / max_images)
    return files[::step], codes[::step]


def _named_as(classes: list[str], by_class: ByClass) -> ByClass:
    """Spells the classes of `by_class` as `classes` does.

    Classes go by name, whatever its letter case, so one that a folder lacks shifts no label.
    """
    names = {normalise_name(name): name for name in classes}
    for name, files in by_class.items():
        if normalise_name(name) not in names:
            raise UserError(
                f"{files[0].parent}: no training image has the class '{name}'. Rename or remove "
                "that folder, or give it as unfamiliar data."
            )
    return {names[normalise_name(name)]: files for name, files in by_class.items()}


def _are_parts_of_a_split(tops: list[Path], uses: list[str | None]) -> bool:
    """Whether the top folders are parts such as train and test, and no classes.

    Classes may be called train or valid too, and may have subfolders.

    So beside folders of other names, it takes two parts that hold the same class.
    """
    classes = [
        {normalise_name(entry.name) for entry in _folders_in(top)}
        for top, use in zip(tops, uses, strict=True)
        if use
    ]
    if "train" not in uses or not any(classes):
        return False
    return all(uses) or any(one & other for one, other in combinations(classes, 2))


def _by_class(parents: list[Path]) -> ByClass:
    by_class: ByClass = {}
    first_spelling: dict[str, str] = {}
    for folder in (child for parent in parents for child in _folders_in(parent)):
        name = first_spelling.setdefault(normalise_name(folder.name), folder.name)
        by_class.setdefault(name, []).extend(some_images_under(folder))
    if parents and not by_class:
        raise UserError(f"{parents[0]} has no class folders. Put each class's images in its own.")
    return by_class


def _folders_in(parent: Path) -> list[Path]:
    if not parent.is_dir():
        raise UserError(f"There is no folder {parent}. Check the path.")
    return sorted(child for child in parent.iterdir() if child.is_dir() and _visible(child.name))


def _visible(name: str) -> bool:
    return not name.startswith((".", "__", "@eaDir")) and name not in OF_FILE_BROWSERS
