"""A network that the user has trained: its weights, and how its outputs are read."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.networks.custom import Factory
from uqstudy.networks.stack import copy_of


class ReadOutputs(nn.Module):
    """Standardises values in the target's units, and gives a lone logit a 0 as its partner."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, centre: float, scale: float) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centre", torch.tensor([centre]))
        self.register_buffer("scale", torch.tensor([scale]))

    def forward(self, x: Tensor) -> Tensor:
        x = (x.reshape(len(x), -1) - self.centre) / self.scale
        return x if x.shape[1] == self.width else nn.functional.pad(x, (1, 0))


def copies_of(module: nn.Module) -> Factory:
    """Returns a factory of copies. If all the weights are frozen, those of a copy are not."""

    def build() -> nn.Module:
        copy = copy_of(module)
        return copy if any(p.requires_grad for p in copy.parameters()) else copy.requires_grad_()

    return build


def reinitialised(factory: Factory) -> Factory:
    """Returns a factory of the same modules, whose layers have drawn their weights again."""

    def build() -> nn.Module:
        module = factory()
        for layer in module.modules():
            for name in ("reset_parameters", "_reset_parameters"):
                getattr(layer, name, lambda: None)()
        return module

    return build


def with_weights(factory: Factory, file: Path) -> Callable[..., nn.Module]:
    """Returns a factory that also loads the weights in a safetensors file."""

    @wraps(factory, updated=())
    def build(*sizes: int) -> nn.Module:
        module = factory(*sizes)
        try:
            load_model(module, file)
        except (OSError, SafetensorError):
            problem = f"{file} is missing or is no safetensors file. Write it with save_model."
            raise SettingError("network.weights", problem) from None
        except RuntimeError as error:
            detail = " ".join(str(error).partition(":")[2].split())
            problem = f"{file} does not fit the factory's network. {detail:.200}"
            raise SettingError("network.weights", problem) from None
        return module

    return build
