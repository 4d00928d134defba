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
from uqstudy.config.options import Options
from uqstudy.data.prepared import AnySchema, Prepared
from uqstudy.errors import UserError
from uqstudy.files.storage import read_model, write_versioned
from uqstudy.models.loading import load
from uqstudy.models.predictor import Predictor
from uqstudy.networks.custom import Factory
from uqstudy.shipping.answers import Columns, answer_columns

CONTENTS = "data/model"  # where MLflow puts a model's own files
NOTHING_EXPORTED = "NOTHING_EXPORTED.txt"
ROWS_PER_PASS = 8192


class ExportMetadata(Options):
    """All that an export holds beside the model. It is stored as `card.json`."""

    method: str
    inputs: AnySchema
    calibrator: Calibrator = Field(alias="policy")
    unusual_shares: list[float]  # of held-out rows, for each column of a table


@dataclass(frozen=True)
class Export:
    metadata: ExportMetadata
    model: Predictor

    @classmethod
    def of(cls, method: str, model: Predictor, calibrator: Calibrator, data: Prepared) -> "Export":
        x = data.parts["train" if data.folds else "validation"].sample(ROWS_PER_PASS).x
        shares = data.schema.unusual(x).mean(0).tolist()
        return cls(
            ExportMetadata(
                method=method, inputs=data.schema, calibrator=calibrator, unusual_shares=shares
            ),
            model,
        )

    def predict(self, rows: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
        """One row of predictions for each row given, under the same index."""
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        if not len(frame):
            raise UserError("The data frame has no rows.")
        return pd.DataFrame(self.answer(*self.metadata.inputs.read_frame(frame)), index=frame.index)

    def answer(self, identifiers: Columns, x: NDArray[Any]) -> Columns:
        """Returns the output columns for encoded rows: the identifiers, then the predictions."""
        calibrator, classes = self.metadata.calibrator, self.metadata.inputs.classes
        parts = [
            answer_columns(calibrator.calibrate(self.model.predict(rows)), calibrator, classes)
            for rows in torch.from_numpy(x).split(ROWS_PER_PASS)
        ]
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {f"input_{n}" if n in scores else n: v for n, v in identifiers.items()} | scores

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        write_versioned(folder / "card.json", self.metadata.model_dump())

    @classmethod
    def load(cls, folder: Path, network: Factory | None) -> "Export":
        return cls(read_model(folder / "card.json", ExportMetadata), load(folder, network))


def load_export(folder: str | PathLike[str], network: Factory | None = None) -> Export:
    """Opens a study's `export` folder, wherever it is. A custom network needs its factory."""
    root = Path(folder)
    if (root / NOTHING_EXPORTED).is_file():
        raise UserError((root / NOTHING_EXPORTED).read_text(encoding="utf-8").strip())
    if not (root / CONTENTS).is_dir():
        raise UserError(f"{root} is not an export: it has no {CONTENTS}. `dvc repro` makes one.")
    return Export.load(root / CONTENTS, network)
