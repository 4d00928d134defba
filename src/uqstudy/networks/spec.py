"""The base class of the `network` block of `params.yaml`."""

from abc import ABC, abstractmethod

from torch import nn

from uqstudy.config.options import Options
from uqstudy.networks.inputs import InputSpec


class NetworkSpec(Options, ABC):
    kind: str

    @abstractmethod
    def build(self, inputs: InputSpec, outputs: int) -> nn.Sequential:
        """A fresh network. Raises `SettingError` if it does not suit these inputs."""

    @property
    def least_weights(self) -> int:
        """A lower bound on the number of weights, known without building them."""
        return 0
