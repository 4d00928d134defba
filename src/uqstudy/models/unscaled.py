"""A model that takes raw numbers, as a `Predictor` of a table's standardised columns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.distributions.predictive import Predictive
from uqstudy.files.storage import read_model, versioned_bytes
from uqstudy.models.predictor import SPEC_FILE, Costs, Predictor
from uqstudy.networks.containers import as_tensor
from uqstudy.options import Options

PART = "part_0"


class UnscaledSpec(Options):
    kind: Literal["unscaled"] = "unscaled"
    centres: list[float]
    scales: list[float]


@dataclass(frozen=True)
class Unscaled(Predictor):
    spec: UnscaledSpec
    model: Predictor

    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        z = as_tensor(x).double()
        return self.model.predict(
            z.new_tensor(self.spec.centres) + z.new_tensor(self.spec.scales) * z
        )

    def files(self) -> dict[str, bytes]:
        files = {f"{PART}/{name}": content for name, content in self.model.files().items()}
        return files | {SPEC_FILE: versioned_bytes(self.spec.model_dump())}

    def costs(self) -> Costs:
        return self.model.costs()

    def on(self, device: torch.device) -> "Unscaled":
        return Unscaled(self.spec, self.model.on(device))

    @classmethod
    def load(cls, folder: Path, load_part: Callable[[Path], Predictor]) -> Self:
        return cls(read_model(folder / SPEC_FILE, UnscaledSpec), load_part(folder / PART))
