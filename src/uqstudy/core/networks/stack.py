"""Independent networks of one shape, run as one batched program."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from uqstudy.core.networks.layer import Noise, StackableLayer


class Stack(nn.Module):
    """One network whose every weight and buffer leads with a member axis.

    Between layers, activations are (members, features..., rows). With the rows last, bias
    gradients and the softmax run along contiguous memory however few the features are.
    """

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size
        self.noise = Noise()

    @classmethod
    def of(cls, networks: Sequence[nn.Module]) -> "Stack":
        stacked = (torch.stack(same) for same in zip(*map(tensors, networks), strict=True))
        return cls(_copy_with(networks[0], stacked), len(networks))

    def member(self, index: int) -> nn.Module:
        """A plain copy of one member."""
        return _copy_with(self.network, (t[index].clone() for t in tensors(self.network)))

    def select(self, members: Sequence[int]) -> "Stack":
        chosen = (t[list(members)] for t in tensors(self.network))
        return Stack(_copy_with(self.network, chosen), len(members))

    def split(self, size: int) -> list["Stack"]:
        return [self.select(range(start, start + size)) for start in range(0, self.size, size)]

    def views(self) -> list["Stack"]:
        """A stack for each member, on this one's memory and with its share of the noise."""
        views = []
        for index in range(self.size):
            own = slice(index, index + 1)
            views.append(
                Stack(_copy_with(self.network, (t[own] for t in tensors(self.network))), 1)
            )
            views[-1].noise = Noise(self.noise.generators[own])
        return views

    def forward(self, x: Tensor) -> Tensor:
        """(rows, features...) -> (members, rows, outputs)."""
        return self.each(x.expand(self.size, *x.shape))

    def each(self, x: Tensor) -> Tensor:
        """Gives each member rows of its own: (members, rows, features...)."""
        if x.ndim > 3:  # convolutions are bound by arithmetic, and gain nothing from batching
            with torch.autocast("cuda", torch.bfloat16) if x.is_cuda else nullcontext():
                return _one_by_one(self.network, x, self.noise).to(x.dtype)
        return _run(self.network, x.movedim(1, -1), self.noise).movedim(-1, 1)


def tensors(module: nn.Module) -> list[Tensor]:
    return [t.detach() for t in chain(module.parameters(), module.buffers())]


def weight_bytes(module: nn.Module) -> int:
    return sum(t.nbytes for t in tensors(module))


def _copy_with(module: nn.Module, values: Iterable[Tensor]) -> nn.Module:
    memo = {
        id(old): nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
        for old, new in zip(chain(module.parameters(), module.buffers()), values, strict=True)
    }
    return deepcopy(module, memo)


def _run(layer: nn.Module, x: Tensor, noise: Noise) -> Tensor:
    rule = _RULES.get(type(layer))
    if rule is not None:
        return rule(layer, x, noise)
    if isinstance(layer, StackableLayer) and x.ndim == 3:
        return layer.rows_last(x, noise)
    return _in_turn(layer, x, noise)


def _in_turn(layer: nn.Module, x: Tensor, noise: Noise) -> Tensor:
    return _one_by_one(layer, x.movedim(-1, 1), noise).movedim(1, -1)


def _one_by_one(layer: nn.Module, x: Tensor, noise: Noise) -> Tensor:
    """Runs any layer on (members, rows, features...), one member after another."""
    named = {name: t.unbind() for name, t in chain(layer.named_parameters(), layer.named_buffers())}
    results = []
    for member, rows in enumerate(x):
        if layer.training and noise.generators:
            _reseed(noise.generators[member], x.device)
        weights = {name: parts[member] for name, parts in named.items()}
        own = rows.clone(memory_format=torch.contiguous_format)  # it may be viewed, or changed
        results.append(functional_call(layer, weights, (own,)))
    return torch.stack(results)


def _reseed(source: torch.Generator, device: torch.device) -> None:
    """An unknown layer draws from torch's own generator, which must follow the member's."""
    seed = int(torch.randint(2**62, (), generator=source))
    (torch.cuda if device.type == "cuda" else torch.default_generator).manual_seed(seed)


def _sequential(layers: nn.Sequential, x: Tensor, noise: Noise) -> Tensor:
    for layer in layers:
        x = _run(layer, x, noise)
    return x


def _linear(layer: nn.Linear, x: Tensor, noise: Noise) -> Tensor:
    if x.ndim != 3:
        return _in_turn(layer, x, noise)
    weight, bias = layer.weight, layer.bias
    # For one row, a batched product with the weights in front spends its time repacking them.
    one_row = x.shape[2] == 1 and len(x) > 1
    product = torch.bmm(x.mT, weight.mT).mT if one_row else torch.bmm(weight, x)
    return product if bias is None else product.add_(bias.unsqueeze(2))


def _batch_norm(layer: nn.BatchNorm1d, x: Tensor, noise: Noise) -> Tensor:
    if x.ndim != 3 or layer.momentum is None or not layer.track_running_stats:
        return _in_turn(layer, x, noise)
    state = (layer.running_mean, layer.running_var, layer.weight, layer.bias)
    mean, variance, weight, bias = (None if t is None else t.view(-1) for t in state)
    channels = x.reshape(1, -1, x.shape[-1])
    return F.batch_norm(
        channels, mean, variance, weight, bias, layer.training, layer.momentum, layer.eps
    ).view(x.shape)


def _dropout(layer: nn.Dropout, x: Tensor, noise: Noise) -> Tensor:
    return x * dropout_mask(layer, x, noise) if layer.training and layer.p else x


def dropout_mask(layer: nn.Dropout, x: Tensor, noise: Noise) -> Tensor:
    return noise.like(x, torch.rand).ge_(layer.p).div_(1 - layer.p)


def _elementwise(layer: nn.Module, x: Tensor, noise: Noise) -> Tensor:
    return layer.forward(x)


_ELEMENTWISE = (nn.ReLU, nn.SiLU, nn.GELU, nn.Tanh, nn.ELU, nn.LeakyReLU, nn.Sigmoid, nn.Identity)
_RULES: dict[type, Callable[[Any, Tensor, Noise], Tensor]] = {
    nn.Sequential: _sequential,
    nn.Linear: _linear,
    nn.BatchNorm1d: _batch_norm,
    nn.Dropout: _dropout,
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
}
