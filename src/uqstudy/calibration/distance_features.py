"""The vectors by which rows of tables, texts and images are compared, to find novel ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from uqstudy.data.arrays import namespace, side_by_side
from uqstudy.data.images.schema import ImageSchema
from uqstudy.data.tables.schema import Schema
from uqstudy.networks.tensor_schema import ExportSchema

LEVELS = 20  # the commonest of each category get an indicator each, and the others share one
Features = Callable[[NDArray[Any]], NDArray[np.float64]]


def distance_features(schema: ExportSchema) -> Features:
    """Returns the function from encoded rows to their vectors."""
    if isinstance(schema, Schema):
        return _TableFeatures(schema)
    return _of_images if isinstance(schema, ImageSchema) and not schema.encoder else of_one_length


def of_one_length(features: NDArray[Any]) -> NDArray[np.float64]:
    """Scales an encoder's features to one length, because they are compared by their angle."""
    size = np.sqrt(np.square(features, dtype=np.float64).mean(1, keepdims=True))
    directions: NDArray[np.float64] = features / size.clip(min=1e-6)
    return directions


class _TableFeatures:
    """Turns a table's encoded rows into the vectors whose distances count.

    Dates are left out, because every new row is later than the training rows. The arcsinh keeps the
    long tails of ordinary columns from hiding odd combinations of values.
    """

    def __init__(self, schema: Schema) -> None:
        places = schema.places
        roles = schema.roles
        self.texts = [place for name, place in places.items() if roles[name] == "text"]
        numbers = [
            place
            for name, place in places.items()
            if roles[name] == "number" and not (schema.time and name == schema.time.name)
        ]
        self.numbers = np.array(
            [n for number in numbers for n in range(number.start, number.stop)], np.intp
        )
        indicators = [
            (places[column.name].start, code)
            for column in schema.categories
            if column.name not in schema.series  # of which any known one is familiar
            for code in range(min(len(column.levels), LEVELS) + 1)
        ]
        self.categories, self.codes = np.array(indicators, np.intp).reshape(-1, 2).T

    def __call__(self, x: Any) -> Any:
        xp = namespace(x)
        parts = [
            xp.zeros_like(x[:, :1]),  # so that a table of dates alone has a feature
            *(of_one_length(x[:, place]) for place in self.texts),
        ]
        if len(self.numbers):
            parts.append(xp.arcsinh(x[:, xp.asarray(self.numbers)]))
        if len(self.codes):
            codes = x[:, xp.asarray(self.categories)]
            parts.append(xp.where(codes > LEVELS, 0, codes) == xp.asarray(self.codes))
        return side_by_side(parts)


def _of_images(x: Any) -> Any:
    """Returns the colours on a 4 × 4 grid, and the strength of edges at three scales.

    They show noise, blur and a different kind of picture, and say little about what is pictured.
    """
    pixels = (x if isinstance(x, torch.Tensor) else torch.tensor(x)).float() / 64
    parts = [F.adaptive_avg_pool2d(pixels, 4)]
    grey = pixels.mean(1, keepdim=True)
    for step in (1, 2, 3):
        down = grey[..., step:, :] - grey[..., :-step, :]
        across = grey[..., step:] - grey[..., :-step]
        parts += [
            F.adaptive_avg_pool2d(edges.abs(), 2).add_(0.02).log_() for edges in (down, across)
        ]
    return namespace(x).asarray(torch.cat([part.flatten(1) for part in parts], 1).double())
