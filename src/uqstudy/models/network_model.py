"""A trained network, or several, as a `Predictor`."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Annotated, Literal, Self
from weakref import WeakKeyDictionary

import torch
from numpy.typing import ArrayLike
from pydantic import SerializeAsAny
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.compiler import is_exporting

from uqstudy.distributions.outputs import AnyOutput
from uqstudy.distributions.predictive import Predictive
from uqstudy.distributions.target import Target
from uqstudy.errors import UserError
from uqstudy.files.storage import damaged, read_model, read_versioned, versioned_bytes
from uqstudy.files.tensors import read_tensors, tensor_bytes
from uqstudy.methods import AnyMethod, check_registered, stored_form
from uqstudy.methods.method import as_members
from uqstudy.models.predictor import SPEC_FILE, WEIGHTS_FILE, Costs, Predictor, predictive_of
from uqstudy.networks.cnn import Cnn
from uqstudy.networks.custom import (
    Custom,
    Factory,
    ReadOutputs,
    build_with,
    copies_of,
    run_user_network,
)
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.inputs import (
    InputSpec,
    NetworkSpec,
    check_finite,
    network_input,
    rows_per_pass,
)
from uqstudy.networks.mlp import Mlp
from uqstudy.networks.stack import Stack, copy_of, is_batched, weight_bytes
from uqstudy.options import Options, by_kind
from uqstudy.runtime.hardware import threads_if
from uqstudy.training.context import NetworkBuilder, seeded

BYTES_FOR_THREADS = 4e6  # weight bytes × rows, below which one thread predicts sooner


NETWORKS: dict[str, type[NetworkSpec]] = {"mlp": Mlp, "cnn": Cnn, "custom": Custom}
AnyNetwork = Annotated[SerializeAsAny[NetworkSpec], by_kind(NETWORKS)]


class ModelSpec(Options):
    """Everything about a network model except its weights. It is stored as `model.json`."""

    kind: Literal["network"] = "network"
    method: AnyMethod
    output: AnyOutput
    target: Target
    inputs: InputSpec
    network: AnyNetwork | None = None  # None in a model from `uqstudy.fit`
    pretrained: bool = False  # by the user, so that the network's outputs are in the target's units
    skips_hooks: bool = False  # whether its batched layers were trained without their hooks

    def networks(self, factory: Factory | None = None, fresh: bool = True) -> NetworkBuilder:
        """Returns a function that builds a network, with the output's last layer.

        `fresh` is false for a factory of trained networks.
        """
        width = self.output.width(self.target)

        def new_network() -> nn.Sequential:
            if factory is not None:
                body = build_with(factory, self.inputs, width)
            elif self.network is not None:
                body = self.network.build(self.inputs, width)
            else:
                raise UserError("This model was made with your own network. Pass its factory.")
            if self.pretrained:
                body.append(self._reader(body, fresh))
            network = nn.Sequential(*body, self.output.last_layer(self.target))
            return network.to("cpu", torch.get_default_dtype())

        return new_network

    def untrained(self, factory: Factory | None = None) -> nn.Module:
        """Builds members that saved weights can be loaded into.

        It raises `SettingError` if the method cannot use the network, so it also serves as a check.
        """
        with seeded(0):
            return as_members(self.method.untrained(self.networks(factory), self.blank_rows(1)))

    def notes(self, factory: Factory | None) -> list[str]:
        """Says where the method reaches only a part of the network."""
        with seeded(0):
            return self.method.notes(self.networks(factory)(), self.blank_rows(1))

    def blank_rows(self, rows: int) -> Tensor:
        return self.inputs.blank_rows(rows)

    def _reader(self, body: nn.Module, fresh: bool) -> ReadOutputs:
        """A fresh network that starts near 0 learns the standardised target, which is quicker."""
        width, centre = self.output.width(self.target), self.target.centre
        start = float(run_user_network(body, self.blank_rows(2)).mean()) if fresh else centre
        if abs(start) < abs(start - centre):
            return ReadOutputs(width, 0.0, 1.0)
        return ReadOutputs(width, centre, self.target.scale)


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
        params = self.members(network_input(rows)) if is_exporting() else self._params(rows)
        return predictive_of(params.double(), self.weights, self.spec.output, self.spec.target)

    def _params(self, rows: Tensor) -> Tensor:
        check_finite(rows, "x")
        rows = self.spec.inputs.cast(rows)
        large = rows.ndim > 2 or len(rows) * self._weight_bytes > BYTES_FOR_THREADS
        with _LOCKS.setdefault(self.members, Lock()), threads_if(large):
            return member_params(self.members, rows, self._device)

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
        check_registered(read_versioned(spec_file).get("method"))
        spec = read_model(spec_file, ModelSpec)
        members = spec.untrained(copies_of(network) if isinstance(network, nn.Module) else network)
        if spec.skips_hooks:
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


@torch.no_grad()
def member_params(members: nn.Module, x: Tensor, device: torch.device | None = None) -> Tensor:
    """Runs the members on `x`, a chunk of rows at a time. Returns (members, rows, outputs).

    Only the current chunk is on the members' `device`.
    """
    if len(x) <= (size := rows_per_pass(x)):
        return members(network_input(x.to(device))).to(x.device)
    return torch.cat([member_params(members, rows, device) for rows in x.split(size)], 1)


def _load_state(members: nn.Module, state: dict[str, Tensor]) -> None:
    """Also loads any stored buffers that are not persistent."""
    persistent = members.state_dict()
    for name, buffer in members.named_buffers(remove_duplicate=False):
        if name in state and name not in persistent:
            buffer.copy_(state.pop(name))
    members.load_state_dict(state)


def _drop_skipped_hooks(module: nn.Module, stacked: bool = False) -> None:
    """Removes the hooks of the layers that a stack runs batched."""
    if stacked and is_batched(module):
        module._forward_hooks.clear()
        module._forward_pre_hooks.clear()
    inside = isinstance(module, Stack) or (stacked and type(module) is nn.Sequential)
    for child in module.children():
        _drop_skipped_hooks(child, inside)
