"""A rule for each dense layer. It returns the layer's output and its backward function.

A backward function takes the gradient of the output, which it may overwrite, and whether the
input's gradient is needed. It returns the gradient of the input, which is meaningless if it was
not needed, and then that of each parameter. All activations are (members, features, rows).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from uqstudy.networks.mlp import CategoryEmbedding
from uqstudy.networks.periodic import Periodic
from uqstudy.networks.rank_one import RankOneLinear
from uqstudy.networks.repeat_rows import RepeatRows
from uqstudy.networks.stack import dropout_mask
from uqstudy.networks.stackable import MemberRng
from uqstudy.outputs.binned import Bins
from uqstudy.outputs.output import AppendConstants

Backward = Callable[[Tensor, bool], list[Tensor]]
Pass = tuple[Tensor, Backward]


def _linear(layer: nn.Linear, x: Tensor, rng: MemberRng) -> Pass:
    weight, bias = layer.weight, layer.bias

    def backward(grad: Tensor, needs_input_grad: bool) -> list[Tensor]:
        grads = [grad.bmm(x.mT)] if bias is None else [grad.bmm(x.mT), grad.sum(2)]
        return [weight.mT.bmm(grad) if needs_input_grad else grad, *grads]

    product = weight.bmm(x)
    return product if bias is None else product.add_(bias.unsqueeze(2)), backward


def _relu(layer: nn.ReLU, x: Tensor, rng: MemberRng) -> Pass:
    y = layer.forward(x)
    return y, lambda grad, _: [grad.mul_(y.sign_())]


def _silu(layer: nn.SiLU, x: Tensor, rng: MemberRng) -> Pass:
    gate = x.sigmoid()
    y = x * gate
    derivative = gate.addcmul_(gate, y, value=-1).add_(y)
    return y, lambda grad, _: [grad.mul_(derivative)]


def _dropout(layer: nn.Dropout, x: Tensor, rng: MemberRng) -> Pass:
    mask = dropout_mask(layer, x, rng)
    return x * mask, lambda grad, _: [grad.mul_(mask)]


def _embedding(layer: CategoryEmbedding, x: Tensor, rng: MemberRng) -> Pass:
    y, index = layer.look_up(x)
    numeric = x.shape[1] - layer.starts.shape[1]

    def backward(grad: Tensor, needs_input_grad: bool) -> list[Tensor]:
        grad_table = torch.zeros_like(layer.table)
        grad_table.scatter_add_(2, index, grad[:, numeric:].reshape(index.shape))
        if needs_input_grad:
            grad = torch.cat([grad[:, :numeric], torch.zeros_like(x[:, numeric:])], 1)
        return [grad, grad_table]

    return y, backward


def _periodic(layer: Periodic, x: Tensor, rng: MemberRng) -> Pass:
    x = x.contiguous()
    angles = layer.angles(x)
    sines = angles.sin().flatten(1, 2)

    def backward(grad: Tensor, needs_input_grad: bool) -> list[Tensor]:
        grad_features, grad_x = grad.split([sines.shape[1], x.shape[1]], 1)
        amplitudes = layer.amplitudes  # applied after the sums over rows, where it is less work
        grad_angles = angles.cos_().mul_(grad_features.view(angles.shape))
        if needs_input_grad:
            slopes = layer.by_column(amplitudes * layer.frequencies)
            grad_x[:, : layer.columns] += (grad_angles * slopes).sum(2)
        grad_phases = grad_angles.sum(3).flatten(1).mul_(amplitudes)
        inputs = x[:, : layer.columns, None]
        grad_frequencies = grad_angles.mul_(inputs).sum(3).flatten(1).mul_(amplitudes)
        grad_gains = sines.mul_(grad_features).sum(2).mul_(layer.amplitude_per_gain)
        return [grad_x, grad_frequencies, grad_phases, grad_gains]

    return layer.prepend(sines, x), backward


def _repeat_rows(layer: RepeatRows, x: Tensor, rng: MemberRng) -> Pass:
    def backward(grad: Tensor, needs_input_grad: bool) -> list[Tensor]:
        return [grad.unflatten(2, (layer.members, -1)).sum(2) if needs_input_grad else grad]

    return layer.forward_rows_last(x, rng), backward


def _rank_one_linear(layer: RankOneLinear, x: Tensor, rng: MemberRng) -> Pass:
    scaled, product, y = layer.stages(x)

    def backward(grad: Tensor, needs_input_grad: bool) -> list[Tensor]:
        r, s = layer.r.mT.unsqueeze(-1), layer.s.mT.unsqueeze(-1)
        by_member = (r.shape[-2], -1)
        grad, inputs = grad.unflatten(-1, by_member), x.unflatten(-1, by_member)
        grad_bias, grad_s = grad.sum(-1).mT, product.mul_(grad).sum(-1).mT
        grad_product = grad.mul_(s).flatten(-2)
        grad_weight = grad_product @ scaled.mT
        grad_scaled = (layer.weight.mT @ grad_product).unflatten(-1, by_member)
        grad_r = torch.mul(grad_scaled, inputs, out=scaled.view_as(inputs)).sum(-1).mT
        return [grad_scaled.mul_(r).flatten(-2), grad_weight, grad_r, grad_s, grad_bias]

    return y, backward


def _append_constants(layer: AppendConstants, x: Tensor, rng: MemberRng) -> Pass:
    return layer.forward_rows_last(x, rng), lambda grad, _: [grad[:, : x.shape[1]]]


def _bins(layer: Bins, x: Tensor, rng: MemberRng) -> Pass:
    return layer.forward_rows_last(x, rng), lambda grad, _: [layer.blur.mT @ grad[:, : x.shape[1]]]


RULES: dict[type, Callable[[Any, Tensor, MemberRng], Pass]] = {
    nn.Linear: _linear,
    nn.ReLU: _relu,
    nn.SiLU: _silu,
    nn.Dropout: _dropout,
    CategoryEmbedding: _embedding,
    Periodic: _periodic,
    RepeatRows: _repeat_rows,
    RankOneLinear: _rank_one_linear,
    AppendConstants: _append_constants,
    Bins: _bins,
}
