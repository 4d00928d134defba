"""The user's own network, built by a factory function in one of their files."""

import sys
from collections.abc import Callable
from functools import cache
from inspect import signature
from pathlib import Path
from runpy import run_path
from typing import Any

import torch
from pydantic import Field
from torch import nn

from uqstudy.errors import SettingError, UserError
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.mlp import embedding_layers
from uqstudy.networks.spec import NetworkSpec

Factory = Callable[..., nn.Module]  # of (outputs) or of (inputs, outputs)
KEY = "network.factory"


class Custom(NetworkSpec):
    kind: str = "custom"
    factory: str = Field(pattern=r"^.+\.py:\w+$", description="such as my_network.py:build")

    @property
    def file(self) -> Path:
        return Path(self.factory.rpartition(":")[0])

    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        """Always raises. A saved model names its factory, but loading must never run it."""
        raise UserError(
            f"This model was made with your own network, {self.factory}. Pass its factory: "
            "--network for `uqstudy predict`, network= in Python, or UQSTUDY_NETWORK for MLflow."
        )


@cache
def import_factory(name: str, folder: Path) -> Factory:
    """Runs the file of `file.py:function`, and returns the function.

    The name must come from the user, and never from a saved model.
    """
    file, _, function = name.rpartition(":")
    path = folder / file
    if not path.is_file():
        raise SettingError(KEY, f"there is no file for {name}. Name it as file.py:function.")
    sys.path.append(str(path.parent))  # for the modules beside it
    factory = _attempt(f"importing {file}", run_path, str(path)).get(function)
    if not callable(factory):
        raise SettingError(KEY, f"{file} has no function '{function}'. Check the name.")
    return factory


def build_with(factory: Factory, inputs: InputSpec, outputs: int) -> nn.Sequential:
    """Calls the factory, and puts the embedding of any category columns in front."""
    network, width = embedding_layers(inputs)
    required = [p for p in signature(factory).parameters.values() if p.default is p.empty]
    body = _attempt("it", factory, *([width, outputs] if len(required) == 2 else [outputs]))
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
    result = _attempt(f"an input of shape {tuple(x.shape)}", network.to(x).eval(), x)
    shape = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
    if shape != (2, outputs):
        problem = f"for {outputs} outputs, 2 rows should give (2, {outputs}). It gives {shape}."
        raise SettingError(KEY, problem)


def _attempt(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # the user's own code may raise anything
        problem = f"{what} raised {type(error).__name__}: {error}. Correct the network's code."
        raise SettingError(KEY, problem) from error
