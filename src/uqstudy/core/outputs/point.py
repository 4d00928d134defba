"""A mean, trained by squared error, with one noise scale for all rows and members."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uqstudy.core.outputs.gaussian import Normal
from uqstudy.core.outputs.output import MIN_SCALE, AppendConstants, RealDistribution, RealOutput
from uqstudy.core.target import Target


class Point(RealOutput):
    kind: str = "point"

    def width(self, target: Target) -> int:
        return 1

    def last_layer(self, target: Target) -> nn.Module:
        return AppendConstants(torch.ones(1))

    def distribution(self, numbers: Tensor) -> RealDistribution:
        return Normal(*numbers.split(1, -1))

    def finish(self, members: nn.Module, numbers: Callable[[], Tensor], y: Tensor) -> None:
        """Sets the scale that gives the members' mixture its highest likelihood, by EM."""
        errors = (numbers()[..., 0].double() - y).square()
        variance = errors.mean()
        for _ in range(100):
            variance = variance.clamp(min=MIN_SCALE**2)
            variance = ((-errors / (2 * variance)).softmax(0) * errors).sum(0).mean()
        for layer in members.modules():
            if isinstance(layer, AppendConstants):
                layer.constants.fill_(max(float(variance.sqrt()), MIN_SCALE))
