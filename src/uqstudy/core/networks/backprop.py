"""Gradients of stacked dense layers, written out.

Autograd's bookkeeping costs a small network more than its arithmetic does. Tests hold every rule
here to autograd, which trains any network with a layer that has none.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn

from uqstudy.core.networks.layer import Noise, Pullback, TracedLayer
from uqstudy.core.networks.stack import Stack, dropout_mask

Trace = Callable[[Tensor], tuple[Tensor, Pullback]]


class Backprop:
    """A forward and a backward pass. Activations are (members, features, rows)."""

    def __init__(self, traces: list[Trace]) -> None:
        self.traces = traces
        self.pullbacks: list[Pullback] = []

    @classmethod
    def of(cls, stack: Stack) -> "Backprop | None":
        """None if a layer has no rule, or a weight is frozen or used twice."""
        layers = [layer for layer in _layers(stack.network) if not _is_idle(layer)]
        used = [id(weight) for layer in layers for weight in layer.parameters()]
        known = all(isinstance(layer, TracedLayer) or type(layer) in _RULES for layer in layers)
        if not known or used != [id(w) for w in stack.parameters() if w.requires_grad]:
            return None
        return cls([_trace_of(layer, stack.noise) for layer in layers])

    def forward(self, x: Tensor) -> Tensor:
        for trace in self.traces:
            x, pullback = trace(x)
            self.pullbacks.append(pullback)
        return x

    def backward(self, gradient: Tensor) -> list[Tensor]:
        """The gradient of each parameter of the stack, in order. It uses `gradient` up."""
        found: list[Tensor] = []
        while self.pullbacks:
            pullback = self.pullbacks.pop()
            gradient, *own = pullback(gradient, bool(self.pullbacks))
            found = own + found
        return found


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    else:
        yield module


def _is_idle(layer: nn.Module) -> bool:
    return type(layer) is nn.Identity or (type(layer) is nn.Dropout and not layer.p)


def _trace_of(layer: nn.Module, noise: Noise) -> Trace:
    if isinstance(layer, TracedLayer):
        return layer.trace
    return partial(_RULES[type(layer)], layer, noise)


def _linear(layer: nn.Linear, noise: Noise, x: Tensor) -> tuple[Tensor, Pullback]:
    weight, bias = layer.weight, layer.bias

    def pullback(g: Tensor, further: bool) -> list[Tensor]:
        own = [g.bmm(x.mT)] if bias is None else [g.bmm(x.mT), g.sum(2)]
        return [weight.mT.bmm(g) if further else g, *own]

    product = weight.bmm(x)
    return product if bias is None else product.add_(bias.unsqueeze(2)), pullback


def _relu(layer: nn.ReLU, noise: Noise, x: Tensor) -> tuple[Tensor, Pullback]:
    y = layer.forward(x)
    return y, lambda g, _: [g.mul_(y.sign_())]


def _silu(layer: nn.SiLU, noise: Noise, x: Tensor) -> tuple[Tensor, Pullback]:
    gate = x.sigmoid()
    y = x * gate
    slope = gate.addcmul_(gate, y, value=-1).add_(y)
    return y, lambda g, _: [g.mul_(slope)]


def _dropout(layer: nn.Dropout, noise: Noise, x: Tensor) -> tuple[Tensor, Pullback]:
    mask = dropout_mask(layer, x, noise)
    return x * mask, lambda g, _: [g.mul_(mask)]


_RULES: dict[type, Callable[[Any, Noise, Tensor], tuple[Tensor, Pullback]]] = {
    nn.Linear: _linear,
    nn.ReLU: _relu,
    nn.SiLU: _silu,
    nn.Dropout: _dropout,
}
