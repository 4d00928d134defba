"""The exported model, which turns raw rows into calibrated predictions."""

import json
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
from uqstudy.predictive.classes import ClassPredictive
from uqstudy.predictive.real import RealPredictive

CONTENTS = "data/model"  # where MLflow puts a model's own files
NOTHING_EXPORTED = "NOTHING_EXPORTED.txt"
ROWS_PER_PASS = 8192
Columns = dict[str, Any]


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
        x = data.parts["validation"].x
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
        parts = [self._score(rows) for rows in torch.from_numpy(x).split(ROWS_PER_PASS)]
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {f"input_{n}" if n in scores else n: v for n, v in identifiers.items()} | scores

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        write_versioned(folder / "card.json", self.metadata.model_dump())

    @classmethod
    def load(cls, folder: Path, network: Factory | None) -> "Export":
        return cls(read_model(folder / "card.json", ExportMetadata), load(folder, network))

    def _score(self, x: torch.Tensor) -> Columns:
        calibrator = self.metadata.calibrator
        predictive = calibrator.calibrate(self.model.predict(x))
        epistemic = predictive.epistemic
        if epistemic is None:
            epistemic = torch.full_like(predictive.aleatoric, torch.nan)
        if isinstance(predictive, RealPredictive):
            lower, upper = calibrator.interval(predictive)
            columns: Columns = {
                "mean": predictive.mean,
                "sd": predictive.sd,
                "aleatoric_sd": predictive.aleatoric.sqrt(),
                "epistemic_sd": epistemic.sqrt(),
                "lower": lower,
                "upper": upper,
            }
        else:
            assert isinstance(predictive, ClassPredictive)
            classes = np.array(self.metadata.inputs.classes, dtype=object)
            sets = [
                json.dumps(classes[chosen].tolist(), ensure_ascii=False)
                for chosen in calibrator.sets(predictive).numpy()
            ]
            columns = {
                "prediction": classes[predictive.prediction.numpy()],
                "confidence": predictive.confidence,
                **{f"p_{c}": p for c, p in zip(classes, predictive.probs.numpy().T, strict=True)},
                "aleatoric": predictive.aleatoric,
                "epistemic": epistemic,
                "prediction_set": np.array(sets, dtype=object),
            }
        flags = {
            "unfamiliar": calibrator.unfamiliar(predictive),
            "accepted": calibrator.accepted(predictive),
        }
        return {name: np.asarray(values) for name, values in (columns | flags).items()}


def load_export(folder: str | PathLike[str], network: Factory | None = None) -> Export:
    """Opens a study's `export` folder, wherever it is. A custom network needs its factory."""
    root = Path(folder)
    if (root / NOTHING_EXPORTED).is_file():
        raise UserError((root / NOTHING_EXPORTED).read_text(encoding="utf-8").strip())
    if not (root / CONTENTS).is_dir():
        raise UserError(f"{root} is not an export: it has no {CONTENTS}. `dvc repro` makes one.")
    return Export.load(root / CONTENTS, network)
