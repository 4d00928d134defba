"""Finds and replaces the layers of a network."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

Layer = TypeVar("Layer", bound=nn.Module)


def replace_layers(
    network: nn.Module, kind: type[Layer], substitute: Callable[[Layer], nn.Module]
) -> int:
    """Swaps, in place, each layer of exactly this class. Returns how many there were."""
    found = [
        (name, layer)
        for name, layer in network.named_modules(remove_duplicate=False)
        if type(layer) is kind
    ]
    for name, layer in found:
        network.set_submodule(name, substitute(layer))
    return len(found)


def weighted_layers(network: nn.Sequential) -> list[int]:
    """Positions of the layers that hold a weight matrix or kernel, which norms do not."""
    return [i for i, layer in enumerate(network) if any(p.ndim > 1 for p in layer.parameters())]
