"""A forward and a backward pass through a stack, by the rules in `layers.py`."""

from collections.abc import Iterator

from torch import Tensor, nn

from uqstudy.networks.stack import Stack, has_hooks
from uqstudy.networks.stackable import MemberRng
from uqstudy.training.backprop.layers import RULES, Backward


class Backprop:
    """Activations and their gradients are (members, features, rows)."""

    def __init__(self, layers: list[nn.Module], rng: MemberRng) -> None:
        self.steps = [(RULES[type(layer)], layer) for layer in layers]
        self.rng = rng
        self.backwards: list[Backward] = []

    @classmethod
    def of(cls, stack: Stack) -> "Backprop | None":
        """Returns None if a layer has a hook or no rule, or if a weight is frozen or used twice."""
        layers = [layer for layer in _flattened(stack.network) if not _is_identity(layer)]
        used = [id(weight) for layer in layers for weight in layer.parameters()]
        trainable = [id(weight) for weight in stack.parameters() if weight.requires_grad]
        supported = all(type(layer) in RULES for layer in layers) and used == trainable
        supported &= not any(map(has_hooks, stack.modules()))
        return cls(layers, stack.rng) if supported else None

    def forward(self, x: Tensor) -> Tensor:
        for rule, layer in self.steps:
            x, backward = rule(layer, x, self.rng)
            self.backwards.append(backward)
        return x

    def backward(self, grad: Tensor) -> list[Tensor]:
        """Returns the gradient of each parameter of the stack, in order. Overwrites `grad`."""
        grads: list[Tensor] = []
        while self.backwards:
            backward = self.backwards.pop()
            grad, *of_layer = backward(grad, bool(self.backwards))
            grads = of_layer + grads
        return grads


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _flattened(child)
    else:
        yield module


def _is_identity(layer: nn.Module) -> bool:
    return type(layer) is nn.Identity or (type(layer) is nn.Dropout and not layer.p)
