"""The exported model, which turns raw rows into calibrated predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.context import RowContext
from uqstudy.calibration.settings import Evaluation
from uqstudy.config.options import Options
from uqstudy.data.prepared import AnySchema
from uqstudy.data.rows import EncodedRows
from uqstudy.errors import UserError
from uqstudy.files.export_folder import CARD, CONTENTS, DETECTOR, NOTHING_EXPORTED
from uqstudy.files.storage import read_model, write_versioned
from uqstudy.models.loading import load
from uqstudy.models.predictor import Predictor
from uqstudy.networks.custom import Factory
from uqstudy.novelty.detector import NoveltyDetector
from uqstudy.shipping.answer_frame import answer_frame
from uqstudy.shipping.answers import Columns, answer_columns
from uqstudy.shipping.profile import Profile
from uqstudy.shipping.row_warnings import row_warnings

ROWS_PER_PASS = 8192


class Parent(Options):
    """The export that this one was recalibrated from, and with which rows."""

    name: str
    hash: str  # of its folder `data`
    file: str
    rows: int


class ExportMetadata(Options):
    """All that an export holds beside the model. It is stored as `card.json`."""

    method: str
    inputs: AnySchema
    calibrator: Calibrator = Field(alias="policy")
    unusual_shares: list[float]  # of ordinary rows, for each column of a table
    warnings: list[str] = []  # the study's
    # These three are None in an export from before there were any.
    evaluation: Evaluation | None = None  # the settings that it was calibrated with
    profile: Profile | None = None
    parent: Parent | None = None  # also unless `uqstudy recalibrate` made this export


@dataclass(frozen=True)
class Export:
    metadata: ExportMetadata
    model: Predictor
    detector: NoveltyDetector | None  # None in an export from before there was one

    @property
    def warnings(self) -> list[str]:
        """What the study warned of, about its data and about this model."""
        return list(dict.fromkeys([*self.metadata.warnings, *self.metadata.calibrator.notes]))

    def predict(self, rows: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
        """One row of predictions for each row given, under the same index."""
        try:
            frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"The rows should be a data frame, or lists by column: {error}"
            ) from None
        if not len(frame):
            raise UserError("The data frame has no rows.")
        encoded = self.metadata.inputs.read_frame(frame, self.metadata.calibrator.group_column)
        return answer_frame(self.answer(encoded), frame.index)

    def answer(self, rows: EncodedRows) -> Columns:
        """Returns the output columns for encoded rows: the identifiers, then the predictions."""
        calibrator, schema = self.metadata.calibrator, self.metadata.inputs
        context, parts = self.context(rows), []
        for start in range(0, len(rows.x), ROWS_PER_PASS):
            chunk = slice(start, start + ROWS_PER_PASS)
            parts.append(self.model_answer(rows.x[chunk], context.take(chunk)))
        scores = parts[0]
        if len(parts) > 1:
            scores = {name: np.concatenate([part[name] for part in parts]) for name in scores}
        if self.detector:
            scores["warnings"] = row_warnings(rows, list(schema.roles), calibrator)
        return {f"input_{n}" if n in scores else n: v for n, v in rows.identifiers.items()} | scores

    def model_answer(self, x: NDArray[Any], context: RowContext) -> Columns:
        """The columns that depend on the model, for one chunk of encoded rows."""
        calibrator = self.metadata.calibrator
        predictive = calibrator.calibrate(self.model.predict(torch.from_numpy(x)))
        return answer_columns(predictive, calibrator, self.metadata.inputs.classes, context)

    def context(self, rows: EncodedRows) -> RowContext:
        return RowContext(
            self.detector.score(rows.x, rows.status) if self.detector else None, rows.group
        )

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        write_versioned(folder / CARD, self.metadata.model_dump())
        if encoder := self.metadata.inputs.encoder:
            encoder.save(folder)
        if self.detector:
            self.detector.save(folder / DETECTOR)

    @classmethod
    def load(cls, folder: Path, network: Factory | None) -> "Export":
        metadata, detector = read_model(folder / CARD, ExportMetadata), None
        if metadata.inputs.encoder:
            metadata.inputs.encoder.load(folder)
        if metadata.calibrator.unfamiliar_above is None:
            detector = NoveltyDetector.load(folder / DETECTOR, metadata.inputs)
        return cls(metadata, load(folder, network), detector)


def load_export(folder: str | PathLike[str], network: Factory | None = None) -> Export:
    """Opens a study's `export` folder, wherever it is. A custom network needs its factory."""
    root = Path(folder)
    if (root / NOTHING_EXPORTED).is_file():
        raise UserError((root / NOTHING_EXPORTED).read_text(encoding="utf-8").strip())
    if not (root / CONTENTS).is_dir():
        raise UserError(f"{root} is not an export: it has no {CONTENTS}. `dvc repro` makes one.")
    return Export.load(root / CONTENTS, network)
