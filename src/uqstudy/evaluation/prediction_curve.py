"""A real target's prediction along the only input, where a table has just one."""

import numpy as np
import torch

from uqstudy.data.prepared import Prepared
from uqstudy.data.tables.columns import NumberColumn
from uqstudy.data.tables.schema import Schema
from uqstudy.evaluation.results import Line, PredictionCurve, line
from uqstudy.models.predictor import Predictor

POINTS_SHOWN = 800
BEYOND = 0.15  # of the data's range, drawn on each side


def training_points(data: Prepared) -> Line | None:
    column, train = _only_input(data), data.parts["train"]
    if column is None:
        return None
    step = 1 + len(train.y) // POINTS_SHOWN
    return line(column.values(train.x[::step, 0].astype(float)), train.y[::step])


def curve_inputs(data: Prepared) -> torch.Tensor | None:
    """The encoded inputs (points, 1) along which the prediction is drawn."""
    return _span(data.parts["train"].x, 120)[:, None] if _only_input(data) else None


def prediction_curve(model: Predictor, data: Prepared) -> PredictionCurve | None:
    column, x = _only_input(data), curve_inputs(data)
    if column is None or x is None:
        return None
    predictive, y = model.predict(x), _span(data.parts["train"].y, 120)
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
    if data.schema.classes or data.parts["train"].x.shape[1] > 1:
        return None
    column = data.schema.columns[0] if isinstance(data.schema, Schema) else None
    return column if isinstance(column, NumberColumn) else None


def _span(values: np.ndarray, points: int) -> torch.Tensor:
    low, high = float(values.min()), float(values.max())
    beyond = BEYOND * (high - low) or 1.0
    return torch.linspace(low - beyond, high + beyond, points, dtype=torch.float64)
