"""Sums over a new file, gathered chunk by chunk so that its size does not matter."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from uqstudy.calibration.context import group_keys
from uqstudy.data.tables.columns import Status
from uqstudy.data.tables.dates import parse_dates
from uqstudy.data.tables.table import as_text
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.real import RealPredictive
from uqstudy.shipping.export import ROWS_PER_PASS, Export
from uqstudy.shipping.new_data import NewRows
from uqstudy.shipping.profile import by_column, empty_cells

CLIP = 5.0  # on standardised values, so that a few wild ones do not move a mean


class Totals:
    """Each table holds sums, and the number of rows in its column `rows`."""

    def __init__(self, export: Export) -> None:
        self.export, self.schema = export, export.metadata.inputs
        settings = export.metadata.evaluation
        names = [export.metadata.calibrator.group_column, *(settings.report_by if settings else [])]
        self.group_columns = list(dict.fromkeys(filter(None, names)))
        self.date_column = next(
            (n for n, role in self.schema.roles.items() if role == "date"), None
        )
        self.cells: dict[str, pd.Series] = {}  # by column
        self.histograms: dict[str, Any] = {}
        self.overall = pd.Series(dtype=float)
        self.labelled = pd.Series(dtype=float)
        self.slices: dict[
            tuple[str, str], pd.DataFrame
        ] = {}  # by kind (class, group, day) and name

    def add(self, chunk: NewRows) -> None:
        self._add_cells(chunk)
        labelled, y = chunk.labelled(bool(self.schema.classes))
        targets = np.zeros(len(labelled), y.dtype)
        targets[labelled] = y
        passes = (
            slice(start, start + ROWS_PER_PASS) for start in range(0, len(labelled), ROWS_PER_PASS)
        )
        scores = pd.concat(
            [self._score(chunk, own, targets[own]) for own in passes], ignore_index=True
        )
        self.overall = self.overall.add(
            scores[["rows", "unfamiliar", "accepted", "expected"]].sum(), fill_value=0
        )
        if not labelled.any():
            return
        self.labelled = self.labelled.add(scores[labelled].sum(), fill_value=0)
        for name, keys in self._keys(chunk, targets).items():
            sums = scores[labelled].groupby(keys[labelled]).sum()
            self.slices[name] = sums.add(self.slices.get(name, 0), fill_value=0)

    def _add_cells(self, chunk: NewRows) -> None:
        profile = self.export.metadata.profile
        for column, inputs, status in by_column(self.schema, chunk.rows.x, chunk.rows.status):
            empty = empty_cells(column, inputs, status)
            values = inputs[~empty, 0].astype(np.float64).clip(-CLIP, CLIP)
            sums = {
                "empty": empty.sum(),
                "far_off": (status == Status.FAR_OFF).sum(),
                "rare": (status == Status.RARE_LEVEL).sum(),
                "sum": values.sum(),
            }
            self.cells[column.name] = pd.Series(sums) + self.cells.get(column.name, 0)
            if profile:
                counts = profile.histograms[column.name].count(column, inputs, status)
                self.histograms[column.name] = counts + self.histograms.get(column.name, 0)

    def _score(self, chunk: NewRows, own: slice, targets: Any) -> pd.DataFrame:
        """`error` is 1 for a wrong class, or the squared error. `expected` is its expectation."""
        calibrator, rows, y = (
            self.export.metadata.calibrator,
            chunk.rows.take(own),
            torch.tensor(targets),
        )
        predictive, context = (
            calibrator.calibrate(self.export.model.predict(rows.x)),
            self.export.context(rows),
        )
        accepted = calibrator.accepted(predictive, context)
        scores = {
            "unfamiliar": calibrator.unfamiliar(predictive, context),
            "accepted": accepted,
            "accepted_wrong": accepted & calibrator.wrong(predictive, y),
            "nll": -predictive.log_prob(y),
            "error": calibrator.errors(predictive, y).square(),
        }
        if isinstance(predictive, RealPredictive):
            scores["expected"] = predictive.variance
            if chunk.y is not None:
                lower, upper = calibrator.interval(predictive, context)
                scores["covered"] = (lower <= y) & (y <= upper)
        else:
            assert isinstance(predictive, ClassPredictive)
            scores["expected"] = 1 - predictive.confidence
            scores["covered"] = calibrator.sets(predictive, context).gather(1, y[:, None])[:, 0]
            scores["decided"] = calibrator.decision(predictive) == y
        return pd.DataFrame({name: own.double().numpy() for name, own in scores.items()}).assign(
            rows=1.0
        )

    def _keys(self, chunk: NewRows, targets: Any) -> dict[tuple[str, str], Any]:
        keys: dict[tuple[str, str], Any] = {}
        if self.schema.classes:
            keys["class", self.schema.target] = np.array(self.schema.classes, dtype=object)[targets]
        if table := chunk.table:
            for name in (name for name in self.group_columns if name in table):
                groups, index = group_keys(as_text(table[name]).astype(object))
                keys["group", name] = np.array(groups, dtype=object)[index]
            if self.date_column:
                days = parse_dates(table, self.date_column, chunk.parse_options.date_order)
                keys["day", self.date_column] = np.floor(days)
        return keys
