"""A study's side of an encoder: which texts or images it reads, and notes on the texts."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from uqstudy.data.encoders.cache import FeatureCache
from uqstudy.data.images.features import embed_images
from uqstudy.data.images.preparing import ImageSet
from uqstudy.data.prepared import Originals, rows_shown
from uqstudy.data.settings import DataSettings
from uqstudy.data.sources import read_other, read_source
from uqstudy.data.status import Status
from uqstudy.data.tables.labelled import LabelledTable
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import Table, as_text, distinct
from uqstudy.errors import SettingError

CHARACTERS_SHOWN = 200


def text_columns(data: LabelledTable) -> list[str]:
    if names := [name for name, role in data.roles.items() if role == "text"]:
        return names
    raise SettingError(
        "data.encoder",
        "no column has the role text. Give one that role with --column or data.columns, or leave "
        "out the encoder.",
    )


def text_notes(schema: Schema, status: NDArray[Any]) -> list[str]:
    faults = {
        Status.CUT_SHORT: "are too long for the encoder, so their ends are left out",
        Status.UNREADABLE: "have many characters that the encoder does not know",
    }
    return [
        f"{count:,} texts in '{name}' {fault}."
        for kind, fault in faults.items()
        for name, count in zip(schema.roles, (status == kind).sum(0), strict=True)
        if count
    ]


def text_originals(test: Table, data: LabelledTable, cache: FeatureCache) -> Originals:
    texts = as_text(test[text_columns(data)[0]])
    shown = {str(row): texts[row][:CHARACTERS_SHOWN] for row in rows_shown(len(texts))}
    return Originals(shown=shown, seconds=sum(cache.seconds.values()))


def embed(settings: DataSettings, device: str) -> FeatureCache:
    """Computes the features that `prepare` will need, whatever the split."""
    cache = FeatureCache(settings, device)
    if settings.of_images:
        embed_images(ImageSet.of(settings), cache)
        return cache
    data = read_source(settings)
    names = text_columns(data)
    others = filter(None, [settings.test_path, *settings.unfamiliar_paths.values()])
    tables = [data.table, data.held_out, *(read_other(Path(p), names, settings) for p in others)]
    cache.of_texts(
        [text for table in tables for name in names for text in distinct(table[name])[0]]
    )
    return cache
