"""A trained network, or several, as a `Predictor`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Self
from weakref import WeakKeyDictionary

import torch
from numpy.typing import ArrayLike
from safetensors.torch import load, save
from torch import Tensor, nn

from uqstudy.errors import UserError
from uqstudy.files.storage import damaged, read_model, read_versioned, versioned_bytes
from uqstudy.files.tensors import read_tensors, tensor_bytes
from uqstudy.methods import check_registered, stored_form
from uqstudy.models.predictor import SPEC_FILE, WEIGHTS_FILE, Costs, Predictor, predictive_of
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Factory
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.inputs import check_finite, network_input, rows_per_pass
from uqstudy.networks.mlp import Mlp
from uqstudy.networks.stack import Stack, copy_of, is_batched, weight_bytes
from uqstudy.networks.trained import copies_of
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
        check_finite(rows, "x")
        rows = self.spec.inputs.cast(rows)
        large = rows.ndim > 2 or len(rows) * self._weight_bytes > BYTES_FOR_THREADS
        with _LOCKS.setdefault(self.members, Lock()), threads_if(large):
            params = member_params(self.members, rows, self._device).double()
        return predictive_of(params, self.weights, self.spec.output, self.spec.target)

    def files(self) -> dict[str, bytes]:
        stored = self.spec.model_dump() | {"method": stored_form(self.spec.method)}
        state = dict(self.members.named_buffers("members", remove_duplicate=False))
        state |= self.members.state_dict(prefix="members.") | {"weights": self.weights}
        separate = {k: t.clone(memory_format=torch.contiguous_format) for k, t in state.items()}
        return {SPEC_FILE: versioned_bytes(stored), WEIGHTS_FILE: tensor_bytes(separate, save)}

    def costs(self) -> Costs:
        flops = forward_cost(self.members, self.spec.blank_rows(1)).flops
        return Costs(flops, sum(weights.numel() for weights in self.members.parameters()))

    def on(self, device: torch.device) -> "Model":
        if device.type == "cpu":
            return self
        return replace(self, members=copy_of(self.members).to(device))

    @classmethod
    def load(cls, folder: Path, network: Factory | None) -> Self:
        spec_file, weights_file = Path(folder, SPEC_FILE), Path(folder, WEIGHTS_FILE)
        stored = read_versioned(spec_file)
        check_registered(stored.get("method"))
        spec = read_model(spec_file, ModelSpec)
        members = spec.untrained(copies_of(network) if isinstance(network, nn.Module) else network)
        if "pretrained" not in stored and len(spec.inputs.shape) < 3:
            _drop_skipped_hooks(members)
        state = read_tensors(weights_file, load)
        try:
            weights = state.pop("weights")
            _load_state(members, {k.removeprefix("members."): t for k, t in state.items()})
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
    def _device(self) -> torch.device:
        return next(self.members.parameters(), self.weights).device

    @cached_property
    def _weight_bytes(self) -> int:
        return weight_bytes(self.members)


def in_one_stack(models: Sequence[Predictor], weights: Sequence[float]) -> Model | None:
    """Returns their mixture as one model, if all are stacks of one built-in dense network."""
    own = [model for model in models if isinstance(model, Model)]
    stacks = [model.members for model in own if type(model.members) is Stack]
    if len(stacks) < len(models) or not isinstance(own[0].spec.network, Mlp):
        return None
    if any(model.spec != own[0].spec for model in own):
        return None
    shares = [weight * model.weights for weight, model in zip(weights, own, strict=True)]
    return Model(own[0].spec, Stack.joined(stacks).eval(), torch.cat(shares))


@torch.no_grad()
def member_params(members: nn.Module, x: Tensor, device: torch.device | None = None) -> Tensor:
    """Runs the members on `x`, a chunk of rows at a time. Returns (members, rows, outputs).

    Only the current chunk is on the members' `device`.
    """
    if len(x) <= (size := rows_per_pass(x)):
        return members(network_input(x.to(device))).to(x.device)
    return torch.cat([member_params(members, rows, device) for rows in x.split(size)], 1)


def _load_state(members: nn.Module, state: dict[str, Tensor]) -> None:
    """Also loads buffers that are not persistent. Files from commit 831ea52 lack those."""
    persistent = members.state_dict()
    for name, buffer in members.named_buffers(remove_duplicate=False):
        if name in state and name not in persistent:
            buffer.copy_(state.pop(name))
    members.load_state_dict(state)


def _drop_skipped_hooks(module: nn.Module, stacked: bool = False) -> None:
    """Commit 831ea52 trained without the hooks of batched layers, so its models run without."""
    if stacked and is_batched(module):
        module._forward_hooks.clear()
        module._forward_pre_hooks.clear()
    inside = isinstance(module, Stack) or (stacked and type(module) is nn.Sequential)
    for child in module.children():
        _drop_skipped_hooks(child, inside)
