"""The user's own loss function."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from uqstudy.errors import SettingError
from uqstudy.outputs.target import Target
from uqstudy.runtime.user_code import call_user_code

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Criterion:
    """Calls `loss(logits, classes)`, or `loss(means, values)` in the target's units."""

    loss: Loss
    target: Target

    def __call__(self, params: Tensor, y: Tensor) -> Tensor:
        y = y.squeeze(1)
        if not self.target.classes:
            params, y = (self.target.centre + self.target.scale * z for z in (params[:, 0], y))
        given = f"it, given shapes {tuple(params.shape)} and {tuple(y.shape)},"
        result = call_user_code("loss", given, self.loss, params, y)
        shape = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        if shape not in ((), (len(y),)):
            problem = f"should return a tensor of one value, or one for each row. It gives {shape}."
            raise SettingError("loss", problem)
        if params.requires_grad and not result.requires_grad:
            raise SettingError("loss", "has no gradient. Compute it from the outputs with torch.")
        mean: Tensor = result.mean()
        return mean
