"""A trained network, or several, as a `Predictor`."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Self
from weakref import WeakKeyDictionary

import torch
from numpy.typing import ArrayLike
from safetensors.torch import load, save
from torch import Tensor, nn

from uqstudy.errors import UserError
from uqstudy.files.storage import damaged, read_model, write_versioned
from uqstudy.files.tensors import read_tensors, write_tensors
from uqstudy.models.predictor import SPEC_FILE, WEIGHTS_FILE, Costs, Predictor, predictive_of
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Factory
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.inputs import as_floats, rows_per_pass
from uqstudy.networks.stack import weight_bytes
from uqstudy.predictive.predictive import Predictive
from uqstudy.runtime.threads import threads_if

BYTES_FOR_THREADS = 4e6  # weight bytes × rows, below which one thread predicts sooner

# A stack runs an unknown layer by swapping each member's weights into it, and a user's own module
# may keep state, so one thread at a time runs a model. Kept here, the locks let models be copied.
_LOCKS: WeakKeyDictionary[nn.Module, Lock] = WeakKeyDictionary()


@dataclass(frozen=True)
class Model(Predictor):
    spec: ModelSpec
    members: nn.Module  # from (rows, features...) to (members, rows, outputs)
    weights: Tensor  # of the members in their mixture

    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        rows = self.spec.inputs.as_rows(x)
        large = rows.ndim > 2 or len(rows) * self._weight_bytes > BYTES_FOR_THREADS
        with _LOCKS.setdefault(self.members, Lock()), threads_if(large):
            params = member_params(self.members, rows).double()
        return predictive_of(params, self.weights, self.spec.output, self.spec.target)

    def save(self, folder: str | PathLike[str]) -> None:
        write_versioned(Path(folder, SPEC_FILE), self.spec.model_dump())
        state = self.members.state_dict(prefix="members.") | {"weights": self.weights}
        separate = {k: t.clone(memory_format=torch.contiguous_format) for k, t in state.items()}
        write_tensors(Path(folder, WEIGHTS_FILE), separate, save)

    def costs(self) -> Costs:
        flops = forward_cost(self.members, self.spec.blank_rows(1)).flops
        return Costs(flops, sum(weights.numel() for weights in self.members.parameters()))

    @classmethod
    def load(cls, folder: Path, network: Factory | None) -> Self:
        spec, weights_file = (
            read_model(Path(folder, SPEC_FILE), ModelSpec),
            Path(folder, WEIGHTS_FILE),
        )
        members = spec.untrained(network)
        state = read_tensors(weights_file, load)
        try:
            weights = state.pop("weights")
            members.load_state_dict({k.removeprefix("members."): t for k, t in state.items()})
        except KeyError:
            raise damaged(weights_file) from None
        except RuntimeError:
            if network is None:
                raise damaged(weights_file) from None
            raise UserError(
                f"{weights_file} does not fit this network. "
                "Pass the factory that it was fitted with."
            ) from None
        return cls(spec, members.eval(), weights)

    @cached_property
    def _weight_bytes(self) -> int:
        return weight_bytes(self.members)


@torch.no_grad()
def member_params(members: nn.Module, x: Tensor) -> Tensor:
    """Runs the members on `x`, a chunk of rows at a time. Returns (members, rows, outputs)."""
    return torch.cat([members(as_floats(rows)) for rows in x.split(rows_per_pass(x))], 1)
