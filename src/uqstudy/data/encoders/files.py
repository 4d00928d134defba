"""Finds an encoder's files, on the Hugging Face Hub or in a folder, and checks what they are."""

import hashlib
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from uqstudy.errors import SettingError

Modality = Literal["images", "text"]
KEY = "data.encoder"
DEFAULTS = {"images": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
# Settings, vocabularies and weights. Never code or a pickle.
PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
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


def check_installed() -> None:
    if find_spec("transformers") is None:
        advice = "In uqstudy's folder, run `pip install '.[encoders]'`."
        raise SettingError(KEY, f"an encoder needs the package transformers. {advice}")


def files_of(folder: Path) -> list[Path]:
    found = {file for pattern in PATTERNS for file in folder.rglob(pattern)}
    return sorted(f for f in found if not any(p[0] == "." for p in f.relative_to(folder).parts))


def copy_encoder(source: Path, target: Path) -> None:
    for file in files_of(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in files_of(folder):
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
