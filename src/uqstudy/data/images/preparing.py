"""Splits a study's images, and turns each once into pixels or into an encoder's features."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data import audit, splitting
from uqstudy.data.encoders.cache import FeatureCache, Item
from uqstudy.data.encoders.encoder import Scaling
from uqstudy.data.images.decoding import (
    Picture,
    Pixels,
    decode_into,
    open_picture,
    pixels_of,
    raise_if_unreadable,
    rgb_pixels,
)
from uqstudy.data.images.folders import ByClass, read_folder, some_images_under
from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import (
    MAX_CLASSES,
    Originals,
    Prepared,
    Summary,
    rows_shown,
    thinned_novel,
)
from uqstudy.data.rows import Rows
from uqstudy.data.settings import DataSettings
from uqstudy.errors import SettingError, UserError
from uqstudy.options import HELD_OUT, suggest

MIN_IMAGES = 30
MAX_CORRUPTED, CORRUPTED_SHARE = 40, 0.05  # each costs nine more passes through the encoder
THUMBNAIL_SIZE = 96


Pictures = dict[str, Sequence[Picture]]  # by class


def prepare_images(settings: DataSettings, seed: int) -> Prepared:
    images = ImageSet.of(settings)
    schema = ImageSchema(
        classes=images.classes, size=settings.image_size, channels=settings.channels
    )
    faults: list[str] = []
    index = images.split(settings, seed)
    novel = {name: _decoded(own, schema, faults) for name, own in images.novel.items()}
    data = images.prepared(
        index,
        lambda own: _decoded([images.pictures[row] for row in own], schema, faults),
        schema,
        settings,
        seed,
    )
    raise_if_unreadable(sorted(faults))
    return replace(data, novel=novel)


@dataclass(frozen=True)
class ImageSet:
    """All images of a study, before any is decoded."""

    classes: list[str]
    pictures: list[Picture]
    y: NDArray[Any]
    separate_test_from: int | None  # the images from this position on are in a test folder
    novel: Pictures  # by the name of the set

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        train, test = _cifar10() if settings.source == "cifar10" else _folder(settings)
        classes = kept_classes(train, settings)
        (pictures, y), (more, more_y) = _listed(train, classes), _listed(test, classes)
        if test and len(more) < 2:
            raise UserError(
                "There must be at least two test images of the training classes. Add some."
            )
        start, novel = len(y) if test else None, _novel(train, test, settings)
        return cls(classes, pictures + more, np.append(y, more_y), start, novel)

    def split(
        self, settings: DataSettings, seed: int, always_test: Sequence[int] = ()
    ) -> dict[str, splitting.Index]:
        count = self.separate_test_from or len(self.y)
        shares = settings.split.shares(bool(self.separate_test_from))
        fixed = (
            np.arange(count, len(self.y))
            if self.separate_test_from
            else np.array(always_test, np.intp)
        )
        free = np.setdiff1d(np.arange(count), fixed)
        if len(free) < count:
            shares["test"] = max(0, shares["test"] * count - len(fixed)) / len(free)
        rows = splitting.split_rows(len(free), shares, splitting.stratified(self.y[free], seed))
        rows = {name: free[own] for name, own in rows.items()}
        return rows | {"test": np.union1d(rows["test"], fixed)} if len(fixed) else rows

    def prepared(
        self,
        index: dict[str, splitting.Index],
        inputs_of: Callable[[splitting.Index], NDArray[Any]],
        schema: ImageSchema,
        settings: DataSettings,
        seed: int,
    ) -> Prepared:
        """Takes the result of `split`. An image's number is its position in its folder, from 1."""
        start = self.separate_test_from or len(self.y)
        parts = {
            name: Rows.of(inputs_of(own), self.y[own], number=own - start * (own >= start) + 1)
            for name, own in splitting.pooled(index).items()
        }
        separate = ", with separate test images" if self.separate_test_from else ""
        summary = Summary(
            description="CIFAR-10" if settings.source == "cifar10" else Path(settings.path).name,
            split=f"at random, stratified by class{separate}",
            notes=[],
            folds=settings.split.folds,
            novel=settings.describe_novel(),
        )
        data = Prepared.of(parts, len(index["validation"]), seed, schema, summary)
        notes = audit.repeated_rows(data, "remove them")
        return replace(data, summary=summary.model_copy(update={"notes": notes}))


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


def _novel(train: Pictures, test: Pictures, settings: DataSettings) -> Pictures:
    """Images of the held-out classes, and of each other folder."""
    found = {HELD_OUT: [p for name in settings.hold_out for p in test.get(name) or train[name]]}
    for name, path in settings.unfamiliar_paths.items():
        found[name] = [*some_images_under(Path(path))]
    return {name: thinned_novel(own) for name, own in found.items() if own}


def _decoded(pictures: Sequence[Picture], schema: ImageSchema, faults: list[str]) -> Pixels:
    """Decodes into a temporary memory-mapped file, so that the images need not fit in memory."""
    if not pictures:
        return schema.blank(0)
    with TemporaryFile(dir=".") as file:
        array = np.memmap(file, np.uint8, "w+", shape=(len(pictures), *schema.blank(0).shape[1:]))
    faults += decode_into(array, pictures)
    return array


class ImageFeatures(NamedTuple):
    x: NDArray[np.float32]
    novel: dict[str, NDArray[np.float32]]
    sample: list[int]  # the images that were corrupted
    corrupted: NDArray[np.float32]  # (sample, corruptions, width)


def embed_images(images: ImageSet, cache: FeatureCache) -> ImageFeatures:
    items = list(map(image_item, images.pictures))
    first = images.separate_test_from or 0
    sample = [first + row for row in sample_to_corrupt(items[first:])]
    copies = [copy for row in sample for copy in corrupted_items(items[row])]
    x, _ = cache.of([*items, *copies])
    own, corrupted = np.split(x, [len(items)])
    novel = {name: cache.of(list(map(image_item, some)))[0] for name, some in images.novel.items()}
    return ImageFeatures(own, novel, sample, corrupted.reshape(len(sample), -1, x.shape[1]))


def prepare_features(settings: DataSettings, seed: int) -> Prepared:
    """Like `prepare_images`, with an encoder. The images that were corrupted are test images."""
    images, cache = ImageSet.of(settings), FeatureCache(settings)
    features = embed_images(images, cache)
    rows = images.split(settings, seed, always_test=features.sample)
    scaling, test = Scaling.fit(features.x[rows["train"]]), rows["test"]
    schema = ImageSchema(
        classes=images.classes, size=32, channels=3, encoder=cache.encoder, scaling=scaling
    )
    data = images.prepared(rows, lambda own: scaling(features.x[own]), schema, settings, seed)
    originals = Originals(
        shown={str(row): thumbnail(images.pictures[test[row]]) for row in rows_shown(len(test))},
        corrupted_rows=np.searchsorted(test, features.sample).tolist(),
        seconds=sum(cache.seconds.values()),
    )
    novel = {name: scaling(own) for name, own in features.novel.items()}
    corrupted = scaling(features.corrupted.swapaxes(0, 1))
    return replace(data, novel=novel, originals=originals, corrupted=corrupted)


def image_item(picture: Picture) -> Item:
    content = picture.read_bytes() if isinstance(picture, Path) else picture.tobytes()
    return Item(hashlib.sha256(content).hexdigest(), partial(_decode, picture))


def sample_to_corrupt(items: Sequence[Item]) -> list[int]:
    """Takes the lowest hashes. That is a random sample, which the split does not change."""
    count = min(MAX_CORRUPTED, max(2, int(CORRUPTED_SHARE * len(items))))
    return sorted(range(len(items)), key=lambda row: items[row].key)[:count]


def corrupted_items(item: Item) -> list[Item]:
    """Returns an item for each level of each kind of corruption."""
    from uqstudy.data.images.corruptions import LEVELS

    return [
        Item(f"{item.key} {kind} {level}", partial(_corrupt, item, kind, level))
        for kind, levels in LEVELS.items()
        for level in levels
    ]


def thumbnail(picture: Picture) -> str:
    with open_picture(picture) as image:
        return as_base64(pixels_of(image, min(THUMBNAIL_SIZE, max(image.size)), 3))


def _decode(picture: Picture) -> Pixels:
    try:
        with open_picture(picture) as image:
            return rgb_pixels(image)
    except UserError as fault:
        raise UserError(f"{picture}: {fault}. Replace or remove it.") from None


def _corrupt(item: Item, kind: str, level: float) -> Pixels:
    return _all_corruptions(item)[kind][level]


@lru_cache(1)
def _all_corruptions(item: Item) -> dict[str, dict[float, Pixels]]:
    from uqstudy.data.images.corruptions import corrupted_photo

    return corrupted_photo(item.load(), int(item.key[-8:], 16))
