"""The `training` block of `params.yaml`."""

import math
from typing import Literal

from pydantic import Field

from uqstudy.config.options import Options
from uqstudy.errors import SettingError
from uqstudy.networks.inputs import InputSpec

WARM_UP = 0.1


class Training(Options):
    epochs: int = Field(60, ge=1, le=100_000)
    batch_size: int = Field(64, ge=2)
    optimizer: Literal["adamw", "muon"] = Field("adamw", description="adamw or muon")
    lr: float = Field(3e-3, gt=0, description="the rate, at its peak")
    schedule: Literal["one_cycle", "constant"] = Field(
        "one_cycle", description="one_cycle or constant"
    )
    weight_decay: float = Field(0.01, ge=0)
    clip: float | None = Field(None, gt=0, description="limit on each member's gradient norm")
    average: float = Field(
        0.0, ge=0, le=1, description="weights are averaged over this share of the epochs"
    )
    keep: Literal["best", "last"] = Field(
        "best", description="each member's best epoch on validation rows, or its last"
    )
    flip: bool = Field(False, description="images only: mirror them left to right")
    shift: int = Field(0, ge=0, le=64, description="images only: move them by up to so many pixels")

    def check_inputs(self, inputs: InputSpec) -> None:
        if (self.flip or self.shift) and len(inputs.shape) != 3:
            key, off = ("flip", "false") if self.flip else ("shift", "0")
            raise SettingError(f"training.{key}", f"applies to images only. Set it to {off}.")

    def rate(self, progress: float) -> float:
        """The learning rate when a share `progress` of the steps is done."""
        if self.schedule == "constant":
            return self.lr
        if progress < WARM_UP:
            return self.lr * progress / WARM_UP
        return self.lr * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2
