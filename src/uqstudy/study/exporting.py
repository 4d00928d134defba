"""Builds a study's export from its stored models."""

from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.shipment import Shipment, ship
from uqstudy.files.cache import Cache
from uqstudy.shipping.export import Export
from uqstudy.study.layout import CACHE
from uqstudy.study.stored import load_trained, refitted


def shipped(shipment: Shipment, data: Prepared, refit: bool, code: str) -> Export:
    """Builds the export from the study's models or, for a `refit`, from ones trained again."""
    data = data.for_refit() if refit else data
    cache = Cache(CACHE / ("refit" if refit else "evaluate"), code)
    trained = {key: refitted(key, data) if refit else load_trained(key) for key in shipment.methods}
    return ship(shipment, trained, data, cache)
