"""A trained model: it predicts, saves and loads."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from uqstudy.core.design import Design
from uqstudy.core.networks.custom import Factory
from uqstudy.core.networks.network import as_floats, rows_per_pass
from uqstudy.core.networks.stack import weight_bytes
from uqstudy.core.outputs.output import RealOutput
from uqstudy.core.predictive.classes import ClassPredictive
from uqstudy.core.predictive.predictive import Predictive
from uqstudy.core.predictive.real import RealPredictive
from uqstudy.core.threads import threads_if
from uqstudy.errors import UserError
from uqstudy.storage import damaged, read_model, write_versioned

DESIGN_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"
BYTES_FOR_THREADS = 4e6  # of a dense network's weights, times the rows


@dataclass(frozen=True)
class Model:
    design: Design
    members: nn.Module
    weights: Tensor  # of the members in their mixture

    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        """The predictive distribution of each row of `x` (rows, features...)."""
        rows = torch.as_tensor(x).cpu()
        if list(rows.shape[1:]) != self.design.inputs.shape or not len(rows):
            wanted = ", ".join(map(str, ["rows", *self.design.inputs.shape]))
            raise UserError(f"x should have the shape ({wanted}). It has {tuple(rows.shape)}.")
        with threads_if(rows.ndim > 2 or len(rows) * self._weight_bytes > BYTES_FOR_THREADS):
            numbers = numbers_of(self.members, rows).double()
        output, target = self.design.output, self.design.target
        if isinstance(output, RealOutput):
            centre = numbers.new_full((len(rows),), target.centre)
            step = target.step * target.scale
            return RealPredictive(numbers, self.weights, output, centre, target.scale, step)
        return ClassPredictive(numbers, self.weights)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes JSON and safetensors, and no code."""
        write_versioned(Path(folder, DESIGN_FILE), self.design.model_dump())
        state = self.members.state_dict(prefix="members.") | {"weights": self.weights}
        separate = {k: t.clone(memory_format=torch.contiguous_format) for k, t in state.items()}
        Path(folder, WEIGHTS_FILE).write_bytes(save(separate))

    @cached_property
    def _weight_bytes(self) -> int:
        return weight_bytes(self.members)


def load(folder: str | PathLike[str], network: Factory | None = None) -> Model:
    """Opens a saved model. One that was fitted with a factory needs that factory again."""
    design, weights_file = read_model(Path(folder, DESIGN_FILE), Design), Path(folder, WEIGHTS_FILE)
    members = design.untrained(network)
    try:
        state = load_file(weights_file)
        weights = state.pop("weights")
        members.load_state_dict({k.removeprefix("members."): t for k, t in state.items()})
    except (OSError, SafetensorError, KeyError):
        raise damaged(weights_file) from None
    except RuntimeError:
        if network is None:
            raise damaged(weights_file) from None
        raise UserError(
            f"{weights_file} does not fit this network. Pass the factory that it was fitted with."
        ) from None
    return Model(design, members.eval(), weights)


@torch.no_grad()
def numbers_of(members: nn.Module, x: Tensor) -> Tensor:
    """(members, rows, outputs)."""
    return torch.cat([members(as_floats(rows)) for rows in x.split(rows_per_pass(x))], 1)
