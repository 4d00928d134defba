"""CIFAR-10 (Krizhevsky 2009), from its binary release, which needs no pickle."""

import tarfile
from pathlib import PurePosixPath

import numpy as np
import pooch

from uqstudy.data.rows import Rows
from uqstudy.errors import UserError

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CHECKSUM = "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def fetch_cifar10() -> tuple[Rows, Rows]:
    """The training and the test images. The download stays in the user's cache folder."""
    try:
        path = pooch.retrieve(URL, CHECKSUM, path=pooch.os_cache("uqstudy"))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise UserError(
            f"CIFAR-10 could not be fetched from {URL} ({cause}). Try again, or make the study "
            "from a local copy: uqstudy init DIR --example cifar10 --data FOLDER"
        ) from None
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".bin") and (file := archive.extractfile(member)):
                batches[PurePosixPath(member.name).stem] = file.read()
    test = batches.pop("test_batch")
    return _part(b"".join(batches[name] for name in sorted(batches))), _part(test)


def _part(content: bytes) -> Rows:
    """A record is a label and three planes of 32 × 32 bytes."""
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return Rows.of(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].astype(np.int64))
