"""Cuts a network into a trunk and a head, at a submodule that the user names."""

from typing import Any

import torch
from torch import Tensor, nn

from uqstudy.config.options import suggest
from uqstudy.errors import SettingError
from uqstudy.networks.inputs import random_rows
from uqstudy.networks.replace_layers import has_matrix
from uqstudy.networks.stack import is_sequence

_NAME = "_name_in_factory"
Parts = tuple[nn.Sequential, nn.Sequential]


def remember_names(body: nn.Module) -> None:
    """Notes each submodule's name, which is lost when the body's layers join a larger network."""
    for name, layer in body.named_modules():
        vars(layer)[_NAME] = name


def submodules(network: nn.Module) -> dict[str, nn.Module]:
    """The submodules that hold a weight matrix, by the names that the user knows."""
    own = {vars(layer)[_NAME]: layer for layer in network.modules() if _NAME in vars(layer)}
    named = own or dict(network.named_modules())
    return {name: layer for name, layer in named.items() if name and has_matrix(layer)}


def named_head(network: nn.Module, name: str) -> nn.Module:
    known = submodules(network)
    if name not in known:
        raise SettingError("head", f"no submodule with weights is '{name}'. {suggest(name, known)}")
    return known[name]


def cut_before(network: nn.Sequential, layer: nn.Module, row: Tensor) -> Parts | None:
    """Returns the trunk, and the head that starts with `layer`. It uses up the network.

    Returns None if the output depends on more than that head's input, as with a skip connection.
    """
    layers = list(network)
    place = next(i for i, own in enumerate(layers) if layer in own.modules())
    before, holder, after = layers[:place], layers[place], layers[place + 1 :]
    if holder is layer:
        return nn.Sequential(*before), nn.Sequential(layer, *after)
    if is_sequence(holder):
        return cut_before(nn.Sequential(*before, *holder, *after), layer, row)
    with torch.no_grad():
        parts = _cut_inside(
            holder.eval(), layer, nn.Sequential(*before).eval()(random_rows(row, 4))
        )
    return parts and (nn.Sequential(*before, parts[0]), nn.Sequential(*parts[1], *after))


class _HeadReached(Exception):
    """Carries the head's input out of the user's `forward`."""


class _Stop(nn.Module):
    def forward(self, features: Tensor, *_: Any, **__: Any) -> Tensor:
        raise _HeadReached(features)


class UpToHead(nn.Module):
    """Runs a module whose head was taken out, and returns what the head would have been given."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Any:
        try:
            self.module(x)
        except _HeadReached as reached:
            return reached.args[0]


class Rescale(nn.Module):
    """Stands for a `forward` that reshapes its head's output, multiplies it and adds to it."""

    factor: Tensor
    offset: Tensor

    def __init__(self, factor: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.register_buffer("factor", factor)
        self.register_buffer("offset", offset)

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1) * self.factor + self.offset


def _cut_inside(
    module: nn.Module, layer: nn.Module, x: Tensor
) -> tuple[nn.Module, list[nn.Module]] | None:
    """Cuts a module that has a `forward` of its own, and checks the two parts on the rows `x`."""
    expected = module(x).reshape(len(x), -1)
    path = next(name for name, own in module.named_modules() if own is layer)
    parent = module.get_submodule(path.rpartition(".")[0])
    head = list(parent)[list(parent).index(layer) :] if is_sequence(parent) else [layer]
    offset, one = (_output_if(module, head[-1], x, value) for value in (0.0, 1.0))
    module.set_submodule(path, _Stop())
    if is_sequence(parent):
        del parent[len(parent) - len(head) + 1 :]
    trunk = UpToHead(module)
    same = Rescale(torch.ones_like(one), torch.zeros_like(one))
    for ending in ([Rescale(one - offset, offset)], [same, nn.LogSoftmax(1)]):
        try:
            result = nn.Sequential(trunk, *head, *ending)(x)
        except (RuntimeError, TypeError, AttributeError):
            continue
        if result.shape == expected.shape and torch.allclose(result, expected, 1e-4, 1e-5):
            return trunk, [*head, *ending]
    return None


def _output_if(module: nn.Module, layer: nn.Module, x: Tensor, value: float) -> Tensor:
    """The module's output for the first row, if the layer gave `value` everywhere."""

    def fill(_layer: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        return torch.full_like(output, value) if isinstance(output, Tensor) else None

    with layer.register_forward_hook(fill):
        first: Tensor = module(x).reshape(len(x), -1)[0]
    return first
