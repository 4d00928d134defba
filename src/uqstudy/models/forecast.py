"""A model of rows in time: a trend, and any other model on what the trend leaves over."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import Fold, SplitPlan
from uqstudy.data.tables.schema import Schema
from uqstudy.distributions.counts import CountPredictive
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.predictive import Predictive
from uqstudy.files.storage import read_model, versioned_bytes
from uqstudy.models.predictor import SPEC_FILE, Costs, Predictor
from uqstudy.models.shapes import shape_of
from uqstudy.models.trend import Trend, fit_trends
from uqstudy.options import Options
from uqstudy.runtime.workers import IN_PROCESS, Workers

Trends = list[Trend | None]  # None where the time is no input


class ForecastSpec(Options):
    kind: Literal["forecast"] = "forecast"
    trend: Trend


@dataclass(frozen=True)
class Forecast(Predictor):
    """Its distribution widens with the time since its last training row."""

    trend: Trend
    part: Predictor

    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        rows = self.trend.inputs.as_rows(x).float()
        predictive = self.part.predict(self.trend.in_periods(rows))
        if not self.trend.weights:
            return predictive
        level, unit = self.trend.level(rows)
        drift = self.trend.drift * self.trend.horizons(rows)
        if isinstance(predictive, CountPredictive):
            return predictive.exposed(level).drifting(drift)
        assert isinstance(predictive, DensityPredictive)
        stretch = (1 + drift / predictive.variance).sqrt()
        return predictive.transformed(
            level + unit * (1 - stretch) * predictive.mean, unit * stretch
        )

    def files(self) -> dict[str, bytes]:
        files = {f"part_0/{name}": content for name, content in self.part.files().items()}
        return files | {SPEC_FILE: versioned_bytes(ForecastSpec(trend=self.trend).model_dump())}

    def costs(self) -> Costs:
        return self.part.costs()

    def work(self) -> float:
        return self.part.work()

    def on(self, device: torch.device) -> "Forecast":
        return replace(self, part=self.part.on(device))

    @classmethod
    def load(cls, folder: Path, load_part: Callable[[Path], Predictor]) -> Self:
        return cls(read_model(folder / SPEC_FILE, ForecastSpec).trend, load_part(folder / "part_0"))


def trends_of(data: Prepared, workers: Workers = IN_PROCESS) -> Trends:
    """The trend of the one fold, and then of each origin. Without origins there are none."""
    folds = [*data.plan.folds, *data.plan.origins] if data.plan.origins else []
    if folds and isinstance(data.schema, Schema) and data.schema.time:
        return [*fit_trends(data, shape_of(data)[1], folds, workers)]
    return [None] * len(folds)


def detrended(data: Prepared, trends: Trends, repeats: int) -> tuple[Prepared, Trends]:
    """Returns data with a fold for each repeat and then for each origin, and each fold's trend.

    Every fold has its own copy of its rows, whose targets are the residuals of its own trend. A
    count stays as it is, and the trend multiplies its exposure.
    """
    folds = [*data.plan.folds, *data.plan.origins]
    copies, own_folds, start = [], [], 0
    for fold, trend in zip(folds, trends, strict=True):
        rows = data.pool.take(np.concatenate(fold))
        if trend:
            if data.schema.task == "count":
                rows = replace(rows, exposure=rows.exposures * trend.level(rows.x)[0])
            elif trend.weights:
                rows = replace(rows, y=trend.residuals(rows))
            rows = replace(rows, x=trend.in_periods(rows.x))
        copies.append(rows)
        own_folds.append(Fold(*np.split(start + np.arange(len(rows)), [len(fold.train)])))
        start += len(rows)
    plan = SplitPlan(own_folds[:1] * (repeats - 1) + own_folds)
    return replace(data, pool=Rows.joined(copies), plan=plan), trends[:1] * (repeats - 1) + trends
