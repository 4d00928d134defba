"""Prepares images as the features of an encoder, with corrupted copies of a few."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from uqstudy.data.encoders.cache import FeatureCache, Item
from uqstudy.data.encoders.encoder import Scaling
from uqstudy.data.folds import with_folds
from uqstudy.data.images.decoding import (
    Picture,
    Pixels,
    as_image,
    open_picture,
    pixels_of,
    rgb_pixels,
)
from uqstudy.data.images.preparing import ImageSet
from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import Originals, Part, Prepared, rows_shown
from uqstudy.data.settings import DataSettings
from uqstudy.errors import UserError

MAX_CORRUPTED, CORRUPTED_SHARE = 40, 0.05  # each costs nine more passes through the encoder
CORRUPTED_SIZE, THUMBNAIL_SIZE = 256, 96


class ImageFeatures(NamedTuple):
    x: NDArray[np.float32]
    novel: NDArray[np.float32]
    sample: list[int]  # the images that were corrupted
    corrupted: NDArray[np.float32]  # (sample, corruptions, width)


def embed_images(images: ImageSet, cache: FeatureCache) -> ImageFeatures:
    items = list(map(image_item, images.pictures))
    first = images.separate_test_from or 0
    sample = [first + row for row in sample_to_corrupt(items[first:])]
    copies = [copy for row in sample for copy in corrupted_items(items[row])]
    x, _ = cache.of([*items, *map(image_item, images.novel), *copies])
    own, novel, corrupted = np.split(x, [len(items), len(items) + len(images.novel)])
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
    parts = {
        name: Part.of(scaling(features.x[own]), images.y[own], images.numbers(own))
        for name, own in rows.items()
    }
    parts = with_folds(parts, settings.split.folds, seed, images.classes, groups={})
    originals = Originals(
        shown={str(row): thumbnail(images.pictures[test[row]]) for row in rows_shown(len(test))},
        corrupted_rows=np.searchsorted(test, features.sample).tolist(),
        seconds=sum(cache.seconds.values()),
    )
    novel = scaling(features.novel) if len(features.novel) else None
    corrupted = scaling(features.corrupted.swapaxes(0, 1))
    return Prepared(parts, schema, images.summary(settings, parts), novel, originals, corrupted)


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
    import torch

    from uqstudy.data.images.corruptions import corrupted

    image = as_image(item.load())
    square = rgb_pixels(ImageOps.fit(image, (min(CORRUPTED_SIZE, *image.size),) * 2))
    random = torch.Generator().manual_seed(int(item.key[-8:], 16))
    by_kind = corrupted(torch.from_numpy(np.array(square))[None], random)
    return {
        kind: {level: x[0].numpy() for level, x in own.items()} for kind, own in by_kind.items()
    }
