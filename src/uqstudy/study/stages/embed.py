"""Computes the encoder's features for the images or texts that have none yet."""

from uqstudy.data.embedding import embed
from uqstudy.data.settings import DataSettings
from uqstudy.files.storage import read_model, read_versioned, write_versioned
from uqstudy.runtime.hardware import choose_device
from uqstudy.study.layout import EMBEDDED, plan_of
from uqstudy.training.compute import Compute


def main() -> None:
    settings = DataSettings(**read_versioned(plan_of("embed"))["data"])
    record = {}
    if settings.encoder:
        cache = embed(settings, str(choose_device(read_model(plan_of("compute"), Compute).device)))
        record = {"encoder": cache.checksum, "items": len(cache.seconds)}
        stored = len(cache.seconds) - cache.computed
        print(f"Embedded {cache.computed:,} items, and found {stored:,} stored.")
    write_versioned(EMBEDDED, record)
