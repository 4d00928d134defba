"""A mean, trained by squared error, with one noise scale for all rows and members."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uqstudy.outputs.gaussian import Normal
from uqstudy.outputs.output import MIN_SCALE, AppendConstants, RealDistribution, RealOutput
from uqstudy.outputs.target import Target


class Point(RealOutput):
    kind: str = "point"

    def width(self, target: Target) -> int:
        return 1

    def last_layer(self, target: Target) -> nn.Module:
        return AppendConstants(torch.ones(1))

    def distribution(self, params: Tensor) -> RealDistribution:
        return Normal(*params.split(1, -1))

    def fit_on_validation(
        self, members: nn.Module, params: Callable[[], Tensor], y: Tensor
    ) -> None:
        """Sets the noise scale that maximises the mixture's likelihood, by EM."""
        errors = (params()[..., 0].double() - y).square()
        variance = errors.mean()
        for _ in range(100):
            variance = variance.clamp(min=MIN_SCALE**2)
            variance = ((-errors / (2 * variance)).softmax(0) * errors).sum(0).mean()
        for layer in members.modules():
            if isinstance(layer, AppendConstants):
                layer.constants.fill_(max(float(variance.sqrt()), MIN_SCALE))
