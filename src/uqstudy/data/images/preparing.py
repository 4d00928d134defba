"""Decodes every image once, and splits them."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from uqstudy.config.options import suggest
from uqstudy.data import audit, splitting
from uqstudy.data.folds import with_folds
from uqstudy.data.images.decoding import Pixels, decode_into, raise_if_unreadable
from uqstudy.data.images.folders import ByClass, read_folder, some_images_under
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.prepared import MAX_CLASSES, Part, Prepared, Summary, thinned_novel
from uqstudy.data.settings import DataSettings
from uqstudy.errors import SettingError, UserError

MIN_IMAGES = 30
Picture = Path | Pixels
Pictures = dict[str, Sequence[Picture]]  # by class


def prepare_images(settings: DataSettings, seed: int) -> Prepared:
    train, test = _cifar10() if settings.source == "cifar10" else _folder(settings)
    classes = kept_classes(train, settings)
    schema = ImageSchema(classes=classes, size=settings.image_size, channels=settings.channels)
    pictures, y = _listed(train, classes)
    rows = splitting.split_rows(
        len(y), settings.split.shares(bool(test)), splitting.stratified(y, seed)
    )
    chosen = {name: ([pictures[row] for row in index], y[index]) for name, index in rows.items()}
    if test:
        chosen["test"] = _listed(test, classes)
    if len(chosen["test"][1]) < 2:
        raise UserError("There must be at least two test images of the training classes. Add some.")
    faults: list[str] = []
    numbers = {name: index + 1 for name, index in rows.items() if name != "test" or not test}
    parts = {
        name: Part.of(_decoded(own, schema, faults), y, numbers.get(name))
        for name, (own, y) in chosen.items()
    }
    parts = with_folds(parts, settings.split.folds, seed, classes, groups={})
    novel = _decoded(_novel(train, test, settings), schema, faults)
    raise_if_unreadable(sorted(faults))
    summary = Summary(
        description="CIFAR-10" if settings.source == "cifar10" else Path(settings.path).name,
        split="at random, stratified by class" + (", with separate test images" if test else ""),
        notes=audit.repeated_rows(parts, "remove them"),
        folds=settings.split.folds,
        novel=settings.describe_novel(),
    )
    return Prepared(parts, schema, summary, novel if len(novel) else None)


def image_classes(settings: DataSettings) -> list[str]:
    """Returns the classes without decoding or fetching any image."""
    if settings.source != "cifar10":
        return kept_classes(_folder(settings)[0], settings)
    from uqstudy.data.images.cifar import CLASSES

    return [name for name in CLASSES if name not in settings.hold_out]


def kept_classes(train: Pictures | ByClass, settings: DataSettings) -> list[str]:
    for name in settings.hold_out:
        if name not in train:
            raise SettingError(
                "data.hold_out", f"there is no class '{name}'. {suggest(name, train)}"
            )
    classes = [name for name in train if name not in settings.hold_out]
    images = sum(len(train[name]) for name in classes)
    if not 2 <= len(classes) <= MAX_CLASSES or images < MIN_IMAGES:
        raise UserError(
            f"{settings.path} leaves {images:,} images of {len(classes):,} classes to study. It "
            f"takes at least {MIN_IMAGES} images, and 2 to {MAX_CLASSES:,} classes."
        )
    return classes


def _folder(settings: DataSettings) -> tuple[Pictures, Pictures]:
    found = read_folder(
        Path(settings.path), Path(settings.test_path) if settings.test_path else None
    )
    return dict(found.train), dict(found.test or {})


def _cifar10() -> tuple[Pictures, Pictures]:
    from uqstudy.data.images.cifar import CLASSES, fetch_cifar10

    train, test = (
        {name: list(part.x[part.y == code]) for code, name in enumerate(CLASSES)}
        for part in fetch_cifar10()
    )
    return dict(train), dict(test)


def _listed(by_class: Pictures, classes: list[str]) -> tuple[list[Picture], np.ndarray]:
    groups = [by_class.get(name, ()) for name in classes]
    labels = np.repeat(np.arange(len(classes)), list(map(len, groups)))
    return [picture for group in groups for picture in group], labels


def _novel(train: Pictures, test: Pictures, settings: DataSettings) -> list[Picture]:
    """Images of the held-out classes and of the second folder."""
    found = [p for name in settings.hold_out for p in test.get(name) or train[name]]
    if settings.unfamiliar_path:
        found += some_images_under(Path(settings.unfamiliar_path))
    return thinned_novel(found)


def _decoded(pictures: Sequence[Picture], schema: ImageSchema, faults: list[str]) -> Pixels:
    """Decodes into a temporary memory-mapped file, so that the images need not fit in memory."""
    if not pictures:
        return schema.blank(0)
    with TemporaryFile(dir=".") as file:
        array = np.memmap(file, np.uint8, "w+", shape=(len(pictures), *schema.blank(0).shape[1:]))
    faults += decode_into(array, pictures)
    return array
