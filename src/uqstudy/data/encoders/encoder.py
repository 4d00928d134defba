"""An encoder's files, on the Hugging Face Hub or in a folder, and what a schema records of it."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr

from uqstudy.errors import SettingError
from uqstudy.files.storage import damaged
from uqstudy.options import Options

Modality = Literal["images", "text"]
KEY = "data.encoder"
DEFAULTS = {"images": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Settings, vocabularies and weights. Never code or a pickle.
PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
# A local folder may hold more, such as the data that the model was tuned on.
OWN_FILES = (
    *("config.json", "*_config.json", "config_*.json", "[0-9]_*/config.json", "modules.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt"),
    *("merges.txt", "*piece*.model", "tokenizer.model", "spm.model"),
    *("model*.safetensors", "model*.index.json"),
)
COPIED = [f"**/{pattern}" for pattern in PATTERNS]  # all files of a copy in an export
_MARKERS = {"images": "preprocessor_config.json", "text": "tokenizer_config.json"}


class EncoderFiles(NamedTuple):
    folder: Path
    revision: str | None  # the Hub's commit. None for a local folder


def find_encoder(name: str, revision: str | None, modality: Modality) -> EncoderFiles:
    """Downloads the encoder if `name` is no folder and it is not in the Hub's cache yet."""
    check_installed()
    found = EncoderFiles(Path(name), None) if Path(name).is_dir() else _download(name, revision)
    if not any(found.folder.glob("model*.safetensors")):
        raise SettingError(KEY, f"{name} has no model.safetensors, and no other weights are read.")
    if not (found.folder / _MARKERS[modality]).is_file():
        problem = f"{name} is no model for {modality}: it has no {_MARKERS[modality]}."
        raise SettingError(KEY, f"{problem} Use one such as {DEFAULTS[modality]}.")
    return found


def prompt_of(name: str, folder: Path) -> str:
    """The text that a model expects in front, by its sentence-transformers file.

    The E5 models name theirs only in their model cards, which advise `query: ` for features.
    """
    file = folder / "config_sentence_transformers.json"
    stated = json.loads(file.read_bytes()) if file.is_file() else {}
    prompts = stated.get("prompts") or {}
    own = prompts.get(stated.get("default_prompt_name")) or prompts.get("classification")
    is_e5 = re.search(r"(^|[-_/])e5-(small|base|large)(?!.*instruct)", name.lower())
    return str(own or "query: " * bool(is_e5))


def check_installed() -> None:
    if find_spec("transformers") is None:
        advice = "In uqstudy's folder, run `pip install '.[encoders]'`."
        raise SettingError(KEY, f"an encoder needs the package transformers. {advice}")


def files_of(folder: Path, patterns: Sequence[str] = OWN_FILES) -> list[Path]:
    found = {file for pattern in patterns for file in folder.glob(pattern)}
    return sorted(f for f in found if not any(p[0] == "." for p in f.relative_to(folder).parts))


def copy_encoder(source: Path, target: Path, patterns: Sequence[str]) -> None:
    for file in files_of(source, patterns):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def checksum(folder: Path, patterns: Sequence[str] = OWN_FILES) -> str:
    digest = hashlib.sha256()
    for file in files_of(folder, patterns):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def _download(name: str, revision: str | None) -> EncoderFiles:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if revision:  # every stage asks again, and finds the files in the Hub's cache
        disable_progress_bars()
    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=PATTERNS))
    except (errors.HFValidationError, errors.HfHubHTTPError):
        raise SettingError(
            KEY,
            f"{name} is neither a folder nor a model that the Hugging Face Hub offers"
            f"{f' at revision {revision}' if revision else ''}. Check its name.",
        ) from None
    except Exception:  # the kinds of network error depend on the Hub's HTTP client
        raise SettingError(
            KEY,
            f"{name} could not be downloaded from the Hugging Face Hub. Check its name and your "
            "connection, or name a folder that holds the model.",
        ) from None
    return EncoderFiles(folder, folder.name)


if TYPE_CHECKING:
    from uqstudy.data.encoders.cache import FeatureCache
    from uqstudy.data.encoders.network import EncoderNetwork

FOLDER = "encoder"  # beside the schema, in the prepared data and in an export
Features = tuple[NDArray[np.float32], NDArray[np.int8]]  # and each item's `Status`


class Encoder(Options):
    name: str
    revision: str | None
    checksum: str  # of its files
    modality: Modality
    width: int
    parameters: int
    flops: int  # for one image, or one short text
    latency_ms: float  # likewise
    crops: bool = False  # see `EncoderNetwork`
    prompt: str = ""  # likewise
    _folder: Path = PrivateAttr()
    _files: Sequence[str] = PrivateAttr(OWN_FILES)
    _device: str = PrivateAttr("cpu")
    _cache: "FeatureCache | None" = PrivateAttr(None)

    def attach(self, folder: Path, cache: "FeatureCache | None" = None) -> None:
        """Says where its files are. A study's texts go through the `cache`."""
        self._folder, self._cache = folder, cache

    def load(self, parent: Path, device: str = "cpu") -> None:
        """Checks and loads the files of an export, so that it can then be moved or deleted."""
        self.attach(parent / FOLDER)
        self._files, self._device = COPIED, device
        if checksum(self._folder, COPIED) != self.checksum:
            raise damaged(self._folder)
        _ = self.network

    def save(self, parent: Path) -> None:
        copy_encoder(self._folder, parent / FOLDER, self._files)

    @cached_property
    def network(self) -> "EncoderNetwork":
        from uqstudy.data.encoders.network import EncoderNetwork

        return EncoderNetwork(self._folder, self.modality, self._device, self.crops, self.prompt)

    def embed_texts(self, texts: Sequence[str]) -> Features:
        if self._cache:
            return self._cache.of_texts(texts)
        features = np.empty((len(texts), self.width), np.float32)
        status = np.empty(len(texts), np.int8)
        order = np.argsort([len(text) for text in texts])  # so that a batch has little padding
        size = self.network.batch_size
        for start in range(0, len(texts), size):
            rows = order[start : start + size]
            features[rows], status[rows] = self.network([texts[row] for row in rows])
        return features, status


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
