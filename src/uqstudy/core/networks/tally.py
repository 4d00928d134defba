"""Counts the arithmetic of a forward pass, and the memory of its activations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_PRODUCTS = {F.linear, torch.bmm, torch.mm, torch.matmul, Tensor.matmul, Tensor.__matmul__}
_CONVOLUTIONS = {F.conv1d, F.conv2d, F.conv3d}
COPIES = 3  # of a product's result: itself, and what norms and activations make of it


class Tally(NamedTuple):
    flops: int
    bytes: int

    def shared_by(self, rows: int) -> "Tally":
        return Tally(self.flops // rows, self.bytes // rows)


class _Counter(TorchFunctionMode):
    """Two FLOPs for each multiply-add. torch's own counter takes seconds to import."""

    flops = bytes = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _PRODUCTS or func in _CONVOLUTIONS:
            terms = args[0].shape[-1] if func in _PRODUCTS else args[1].shape[1:].numel()
            self.flops += 2 * result.numel() * terms
            self.bytes += COPIES * result.nbytes
        return result


def tally(function: Callable[[Tensor], Any], x: Tensor) -> Tally:
    counter = _Counter()
    with torch.no_grad(), counter:
        function(x)
    return Tally(counter.flops, counter.bytes + COPIES * x.nbytes)
