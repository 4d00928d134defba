"""Counts the arithmetic of matrix products and convolutions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_PRODUCTS = {F.linear, torch.bmm, torch.mm, torch.matmul, Tensor.matmul, Tensor.__matmul__}
_CONVOLUTIONS = {F.conv1d, F.conv2d, F.conv3d}


class FlopCounter(TorchFunctionMode):
    """Two FLOPs for each multiply-add. torch's own counter takes seconds to import."""

    flops = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _PRODUCTS:
            self.flops += 2 * result.numel() * args[0].shape[-1]
        elif func in _CONVOLUTIONS:
            self.flops += 2 * result.numel() * args[1].shape[1:].numel()
        return result


def count_flops(function: Callable[[Tensor], Any], x: Tensor) -> int:
    counter = FlopCounter()
    with torch.no_grad(), counter:
        function(x)
    return counter.flops
