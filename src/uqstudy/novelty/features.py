"""The vectors between which distances are measured."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from uqstudy.data.prepared import AnySchema
from uqstudy.data.tables.columns import CategoryColumn
from uqstudy.data.tables.schema import Schema

LEVELS = 20  # the commonest of each category get an indicator each, and the others share one


def distance_features(x: NDArray[Any], schema: AnySchema) -> NDArray[np.float64]:
    if isinstance(schema, Schema):
        return _of_table(x, schema)
    return _directions(x) if schema.encoder else _of_images(x)


def _directions(features: NDArray[Any]) -> NDArray[np.float64]:
    """Scales an encoder's features to one length, because they are compared by their angle."""
    size = np.sqrt(np.square(features, dtype=np.float64).mean(1, keepdims=True))
    directions: NDArray[np.float64] = features / size.clip(min=1e-6)
    return directions


def _of_table(x: NDArray[Any], schema: Schema) -> NDArray[np.float64]:
    """Dates are left out, because every new row is later than the training rows.

    The arcsinh keeps the long tails of ordinary columns from hiding odd combinations of values.
    """
    parts = [np.zeros((len(x), 1))]  # so that a table of dates alone has a feature
    for column, place in zip(schema.columns, schema.places.values(), strict=True):
        if isinstance(column, CategoryColumn):
            codes = np.where(x[:, place] > LEVELS, 0, x[:, place])
            parts.append(codes == np.arange(min(len(column.levels), LEVELS) + 1))
        elif column.role == "text":
            parts.append(_directions(x[:, place]))
        elif column.role == "number":
            parts.append(np.arcsinh(x[:, place]))
    return np.hstack(parts, dtype=np.float64)


def _of_images(x: NDArray[Any]) -> NDArray[np.float64]:
    """Returns the colours on a 4 × 4 grid, and the strength of edges at three scales.

    They show noise, blur and a different kind of picture, and say little about what is pictured.
    """
    pixels = torch.tensor(x).float().div_(64)
    parts, grey = [F.adaptive_avg_pool2d(pixels, 4)], pixels.mean(1, keepdim=True)
    for step in (1, 2, 3):
        down, across = (
            grey[..., step:, :] - grey[..., :-step, :],
            grey[..., step:] - grey[..., :-step],
        )
        parts += [
            F.adaptive_avg_pool2d(edges.abs(), 2).add_(0.02).log_() for edges in (down, across)
        ]
    return torch.cat([part.flatten(1) for part in parts], 1).double().numpy()
