"""Made-up rows that probe a model: test rows under shift, and points along a table's only input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqstudy.data.images.corruptions import LEVELS, corrupted
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.evaluation.results import Line, PredictionCurve, line
from uqstudy.models.predictor import Predictor

MAX_ROWS, MAX_IMAGES = 2000, 1000
NOISE_LEVELS = (0.25, 0.5, 1.0, 2.0)
POINTS_SHOWN = 800
BEYOND = 0.15  # of the data's range, drawn on each side


@dataclass(frozen=True)
class Shifted:
    rows: Rows  # the test rows that are shifted
    series: dict[str, dict[float, NDArray[Any]]]  # by kind and level; the last counts as unfamiliar
    shuffled: NDArray[Any] | None = None  # a table's rows with each column in an order of its own


def shift(data: Prepared, seed: int) -> Shifted:
    random, test = torch.Generator().manual_seed(seed), data.scored
    if data.originals and data.corrupted is not None:  # done before the encoder
        rows, copies = test.take(np.array(data.originals.corrupted_rows)), iter(data.corrupted)
        return Shifted(rows, {k: {level: next(copies) for level in LEVELS[k]} for k in LEVELS})

    images = test.x.ndim == 4
    rows = test.take(
        torch.randperm(len(test), generator=random)[: MAX_IMAGES if images else MAX_ROWS].numpy()
    )
    x, sizes = torch.from_numpy(rows.x), torch.tensor(data.schema.category_sizes)
    by_kind = corrupted(x, random) if images else {"noise": _noisy(x, sizes, random)}
    series = {
        kind: {level: own.numpy() for level, own in levels.items()}
        for kind, levels in by_kind.items()
    }
    if not isinstance(data.schema, Schema) or len(data.schema.columns) == 1:
        return Shifted(rows, series)
    columns = (x[:, place] for place in data.schema.places.values())
    shuffled = torch.cat([own[torch.randperm(len(x), generator=random)] for own in columns], 1)
    return Shifted(rows, series, shuffled.numpy())


def rows_to_predict(data: Prepared, seed: int, repeat: int) -> NDArray[np.float32]:
    """Lists all rows that evaluation asks a model about, for one that must answer in advance."""
    import pandas as pd

    shifted, schema = shift(data, seed), data.schema
    rows: list[Any] = [
        *(own.x for own in (data.validation_rows(repeat), data.calibration, data.scored)),
        *(x for levels in shifted.series.values() for x in levels.values()),
        *(shifted.shuffled, *data.novel.values(), curve_inputs(data)),
        None if schema.encoder else schema.read_frame(pd.DataFrame([schema.example()])).x,
    ]
    return np.concatenate([np.asarray(x, np.float32) for x in rows if x is not None])


def _noisy(x: Tensor, sizes: Tensor, random: torch.Generator) -> dict[float, Tensor]:
    """Adds noise of `level` sds to numbers, and redraws a share `level / 2` of the codes."""
    numbers, codes = x.tensor_split([x.shape[1] - len(sizes)], 1)
    noise = torch.randn(numbers.shape, generator=random)
    luck, place = torch.rand(2, *codes.shape, generator=random)
    redrawn = (place * sizes).floor()
    return {
        level: torch.cat([numbers + level * noise, codes.where(luck >= level / 2, redrawn)], 1)
        for level in NOISE_LEVELS
    }


def training_points(data: Prepared) -> Line | None:
    column, train = _only_input(data), data.train
    if column is None:
        return None
    step = 1 + len(train.y) // POINTS_SHOWN
    return line(column.values(train.x[::step, 0].astype(float)), train.y[::step])


def curve_inputs(data: Prepared) -> torch.Tensor | None:
    """The encoded inputs (points, 1) along which the prediction is drawn."""
    return _span(data.train.x, 120)[:, None] if _only_input(data) else None


def prediction_curve(model: Predictor, data: Prepared) -> PredictionCurve | None:
    column, x = _only_input(data), curve_inputs(data)
    if column is None or x is None:
        return None
    predictive, y = model.predict(x), _span(data.train.y, 120)
    density = torch.stack([predictive.log_prob(level.expand(len(x))).exp() for level in y])
    epistemic = predictive.epistemic
    return PredictionCurve(
        x=column.values(x[:, 0].numpy()).tolist(),
        y=y.tolist(),
        density=[[float(f"{value:.3g}") for value in row] for row in density.tolist()],
        mean=predictive.mean.tolist(),
        aleatoric_sd=predictive.aleatoric.sqrt().tolist(),
        epistemic_sd=None if epistemic is None else epistemic.sqrt().tolist(),
    )


def _only_input(data: Prepared) -> NumberColumn | None:
    if data.schema.task != "regression" or data.pool.x.shape[1] > 1 or data.plan.origins:
        return None
    column = data.schema.columns[0] if isinstance(data.schema, Schema) else None
    return column if isinstance(column, NumberColumn) else None


def _span(values: np.ndarray, points: int) -> torch.Tensor:
    low, high = float(values.min()), float(values.max())
    beyond = BEYOND * (high - low) or 1.0
    return torch.linspace(low - beyond, high + beyond, points, dtype=torch.float64)
