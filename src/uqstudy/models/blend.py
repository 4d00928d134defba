"""A weighted mixture of other models, as a `Predictor`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import is_
from pathlib import Path
from typing import Literal, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.distributions.predictive import Predictive
from uqstudy.files.storage import read_model, versioned_bytes
from uqstudy.models.predictor import SPEC_FILE, Costs, Predictor
from uqstudy.options import Options


class BlendSpec(Options):
    kind: Literal["blend"] = "blend"
    weights: list[float]
    temperatures: list[float]  # each part is tempered by its own before they are mixed
    tempers_members: bool = False  # see `Calibrator`


@dataclass(frozen=True)
class Blend(Predictor):
    spec: BlendSpec
    parts: Sequence[Predictor]

    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        predictives = [
            part.predict(x)
            if factor == 1
            else part.predict(x).tempered(factor, self.spec.tempers_members)
            for part, factor in zip(self.parts, self.spec.temperatures, strict=True)
        ]
        return type(predictives[0]).mix(predictives, self.spec.weights)

    def files(self) -> dict[str, bytes]:
        parts = enumerate(part.files() for part in self.parts)
        files = {f"part_{n}/{name}": content for n, own in parts for name, content in own.items()}
        return files | {SPEC_FILE: versioned_bytes(self.spec.model_dump())}

    def costs(self) -> Costs:
        flops, parameters, _ = zip(*(part.costs() for part in self.parts), strict=True)
        return Costs(sum(flops), sum(parameters))

    def work(self) -> float:
        return sum(part.work() for part in self.parts)

    def as_trained(self) -> "Blend":
        parts = [part.as_trained() for part in self.parts]
        if set(self.spec.temperatures) == {1} and all(map(is_, parts, self.parts)):
            return self
        return Blend(self.spec.model_copy(update={"temperatures": [1.0] * len(parts)}), parts)

    def on(self, device: torch.device) -> "Blend":
        return Blend(self.spec, [part.on(device) for part in self.parts])

    @classmethod
    def load(cls, folder: Path, load_part: Callable[[Path], Predictor]) -> Self:
        spec = read_model(folder / SPEC_FILE, BlendSpec)
        return cls(spec, [load_part(folder / f"part_{n}") for n in range(len(spec.weights))])


def average(models: Sequence[Predictor]) -> Predictor:
    """Returns the equal mixture of the models, which for one model is that model."""
    if len(models) == 1:
        return models[0]
    spec = BlendSpec(weights=[1 / len(models)] * len(models), temperatures=[1.0] * len(models))
    return Blend(spec, models)
