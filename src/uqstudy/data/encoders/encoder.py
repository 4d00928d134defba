"""An encoder as a study's schema records it, with the scaling of its features."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr

from uqstudy.config.options import Options
from uqstudy.data.encoders.files import Modality, checksum, copy_encoder
from uqstudy.files.storage import damaged

if TYPE_CHECKING:
    from uqstudy.data.encoders.cache import FeatureCache
    from uqstudy.data.encoders.network import EncoderNetwork

FOLDER = "encoder"  # beside the schema, in the prepared data and in an export
Features = tuple[NDArray[np.float32], NDArray[np.bool_]]  # and which texts were cut short
TEXTS_PER_BATCH = 64


class Encoder(Options):
    name: str
    revision: str | None
    checksum: str  # of its files
    modality: Modality
    width: int
    parameters: int
    flops: int  # for one image, or one short text
    latency_ms: float  # likewise
    _folder: Path = PrivateAttr()
    _cache: "FeatureCache | None" = PrivateAttr(None)

    def attach(self, folder: Path, cache: "FeatureCache | None" = None) -> None:
        """Says where its files are. A study's texts go through the `cache`."""
        self._folder, self._cache = folder, cache

    def load(self, parent: Path) -> None:
        """Checks and loads the files of an export, so that it can then be moved or deleted."""
        self.attach(parent / FOLDER)
        if checksum(self._folder) != self.checksum:
            raise damaged(self._folder)
        _ = self.network

    def save(self, parent: Path) -> None:
        copy_encoder(self._folder, parent / FOLDER)

    @cached_property
    def network(self) -> "EncoderNetwork":
        from uqstudy.data.encoders.network import EncoderNetwork

        return EncoderNetwork(self._folder, self.modality)

    def embed_texts(self, texts: Sequence[str]) -> Features:
        if self._cache:
            return self._cache.of_texts(texts)
        features, cut = np.empty((len(texts), self.width), np.float32), np.empty(len(texts), bool)
        order = np.argsort([len(text) for text in texts])  # so that a batch has little padding
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            rows = order[start : start + TEXTS_PER_BATCH]
            features[rows], cut[rows] = self.network([texts[row] for row in rows])
        return features, cut


class Scaling(Options):
    """Centres features and gives them a mean variance of 1. One scale keeps their geometry."""

    centre: list[float]
    scale: float

    @classmethod
    def fit(cls, features: NDArray[Any]) -> Self:
        scale = float(np.sqrt(features.var(0).mean()))
        return cls(centre=features.mean(0).tolist(), scale=scale if scale > 1e-6 else 1.0)

    def __call__(self, features: NDArray[Any]) -> NDArray[np.float32]:
        return (features - np.array(self.centre, np.float32)) / np.float32(self.scale)
