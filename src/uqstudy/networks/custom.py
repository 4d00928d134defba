"""The user's own network, built by a factory function in one of their files."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path

import torch
from pydantic import Field
from torch import nn

from uqstudy.errors import SettingError, UserError
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.mlp import embedding_layers
from uqstudy.networks.spec import NetworkSpec
from uqstudy.runtime.user_code import FUNCTION_NAME, call_user_code, file_of, import_function

Factory = Callable[..., nn.Module]  # of (outputs) or of (inputs, outputs)
KEY = "network.factory"


class Custom(NetworkSpec):
    kind: str = "custom"
    factory: str = Field(pattern=FUNCTION_NAME, description="such as my_network.py:build")

    @property
    def file(self) -> Path:
        return file_of(self.factory)

    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        """Always raises. A saved model names its factory, but loading must never run it."""
        raise UserError(
            f"This model was made with your own network, {self.factory}. Pass its factory: "
            "--network for `uqstudy predict`, network= in Python, or UQSTUDY_NETWORK for MLflow."
        )


def import_factory(name: str, folder: Path) -> Factory:
    return import_function(name, folder, KEY)


def build_with(factory: Factory, inputs: InputSpec, outputs: int) -> nn.Sequential:
    """Calls the factory, and puts the embedding of any category columns in front."""
    network, width = embedding_layers(inputs)
    required = [p for p in signature(factory).parameters.values() if p.default is p.empty]
    body = call_user_code(
        KEY, "it", factory, *([width, outputs] if len(required) == 2 else [outputs])
    )
    if not isinstance(body, nn.Module):
        raise SettingError(KEY, f"it should return an nn.Module, not {type(body).__name__}.")
    # Only a plain nn.Sequential is sure to run its layers in order, and so can be cut.
    return network.extend(body) if type(body) is nn.Sequential else network.append(body)


@torch.no_grad()
def check_factory(factory: Factory, inputs: InputSpec, outputs: int) -> None:
    """Checks that the factory returns a new module each time, with the right output shape."""
    fresh = "it should be a function that returns a new module on each call."
    if isinstance(factory, nn.Module):
        raise SettingError(KEY, fresh)
    network, twin = (build_with(factory, inputs, outputs) for _ in range(2))
    if set(network.parameters()) & set(twin.parameters()):
        raise SettingError(KEY, fresh)
    x = torch.zeros(2, *inputs.shape)
    result = call_user_code(KEY, f"an input of shape {tuple(x.shape)}", network.to(x).eval(), x)
    shape = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
    if shape != (2, outputs):
        problem = f"for {outputs} outputs, 2 rows should give (2, {outputs}). It gives {shape}."
        raise SettingError(KEY, problem)
