"""Finds and replaces the layers of a network, and cuts it into a trunk and a head."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.networks.inputs import random_rows
from uqstudy.networks.stack import is_sequence
from uqstudy.options import suggest

Layer = TypeVar("Layer", bound=nn.Module)
_NAME = "_name_in_factory"
Parts = tuple[nn.Sequential, nn.Sequential]


def replace_layers(
    network: nn.Module, kind: type[Layer], substitute: Callable[[Layer], nn.Module]
) -> int:
    """Swaps, in place, each plain layer of this class. Returns how many there were.

    A substitute takes over the layer's forward hooks. A layer may be its own substitute.
    """
    _avoid_fused_kernels(network)
    found = [
        (name, layer)
        for name, layer in network.named_modules(remove_duplicate=False)
        if type(layer) is kind and is_plain(layer)
    ]
    hooks = [{k: v.copy() for k, v in vars(layer).items() if k in _HOOKS} for _, layer in found]
    swapped = 0
    for (name, layer), own_hooks in zip(found, hooks, strict=True):
        new = substitute(layer)
        for key in _HOOKS:
            vars(layer)[key].clear()
        vars(new).update(own_hooks)
        network.set_submodule(name, new)
        swapped += new is not layer
    return swapped


_HOOKS = [f"_forward{when}_hooks{how}" for when in ("", "_pre") for how in ("", "_with_kwargs")]


def is_plain(layer: nn.Module) -> bool:
    """False if a hook computes its weight, as in the older `weight_norm` and `spectral_norm`."""
    return "weight" not in vars(layer)


def weighted_layers(network: nn.Sequential) -> list[int]:
    """Positions of the layers that hold a weight matrix or kernel, which norms do not."""
    return [i for i, layer in enumerate(network) if has_matrix(layer)]


def has_matrix(layer: nn.Module) -> bool:
    return any(weights.ndim > 1 for weights in layer.parameters())


@torch.no_grad()
def input_shapes(network: nn.Module, x: Tensor) -> dict[nn.Module, list[torch.Size]]:
    """Runs the network, and returns each layer's input shapes, with the last-called layer last."""
    _avoid_fused_kernels(network)
    shapes: dict[nn.Module, list[torch.Size]] = {}

    def record(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor):
            shapes[layer] = [*shapes.pop(layer, []), inputs[0].shape]

    modes = {layer: layer.training for layer in network.modules()}
    handles = [layer.register_forward_pre_hook(record) for layer in modes]
    try:
        network.eval()(x)
    finally:
        for handle, (layer, training) in zip(handles, modes.items(), strict=True):
            handle.remove()
            layer.training = training
    return shapes


def row_axes(network: nn.Module, row: Tensor) -> dict[nn.Module, list[int]]:
    """Finds the axis that holds the rows in each call of each layer, by changing their number.

    It is 1 in a Transformer without `batch_first`. The list is empty if some input has no rows, as
    a table of positions has none. Layers that are never called are left out.
    """
    two, three = (input_shapes(network, random_rows(row, count)) for count in (2, 3))
    found = {}
    for layer in two.keys() & three.keys():
        calls = zip(two[layer], three[layer], strict=False)
        axes = [next((i for i, size in enumerate(a) if size != b[i]), -1) for a, b in calls]
        found[layer] = [] if -1 in axes else axes
    return found


def _avoid_fused_kernels(network: nn.Module) -> None:
    """A Transformer's fused kernel for evaluation would skip the layers that we swap."""
    for layer in network.modules():
        if isinstance(layer, nn.TransformerEncoderLayer):
            layer.activation_relu_or_gelu = 0
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False


def unreached(network: nn.Module, swapped: tuple[type[nn.Module], ...]) -> str:
    """Names the kinds of layer whose weight matrices lie outside plain layers of these classes."""
    skipped = {
        type(layer).__name__
        for layer in network.modules()
        if not (type(layer) in swapped and is_plain(layer))
        and any(weights.ndim > 1 for weights in layer.parameters(recurse=False))
    }
    names = {"ParametrizationList": "parametrised", "Linear": "normalised Linear"}
    hidden = {"NonDynamicallyQuantizableLinear", "CategoryEmbedding"}
    return ", ".join(sorted(names.get(name, name) for name in skipped - hidden))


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
        return x.reshape(x.shape[0], -1) * self.factor + self.offset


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
