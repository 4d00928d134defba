"""Everything about a network model except its weights. It is stored as `model.json`."""

import torch
from torch import Tensor, nn

from uqstudy.config.options import Options
from uqstudy.errors import UserError
from uqstudy.methods import AnyMethod
from uqstudy.networks.custom import Factory, build_with
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.kinds import AnyNetwork
from uqstudy.outputs import AnyOutput
from uqstudy.outputs.target import Target
from uqstudy.training.context import NetworkBuilder, seeded


class ModelSpec(Options):
    method: AnyMethod
    output: AnyOutput
    target: Target
    inputs: InputSpec
    network: AnyNetwork | None = None  # None in a model from `uqstudy.fit`

    def networks(self, factory: Factory | None = None) -> NetworkBuilder:
        """Returns a function that builds a fresh network, with the output's last layer."""
        width = self.output.width(self.target)

        def new_network() -> nn.Sequential:
            if factory is not None:
                body = build_with(factory, self.inputs, width)
            elif self.network is not None:
                body = self.network.build(self.inputs, width)
            else:
                raise UserError("This model was made with your own network. Pass its factory.")
            network = nn.Sequential(*body, self.output.last_layer(self.target))
            return network.to("cpu", torch.get_default_dtype())

        return new_network

    def untrained(self, factory: Factory | None = None) -> nn.Module:
        """Builds members that saved weights can be loaded into.

        It raises `SettingError` if the method cannot use the network, so it also serves as a check.
        """
        with seeded(0):
            return self.method.untrained(self.networks(factory), self.blank_rows(1))

    def blank_rows(self, rows: int) -> Tensor:
        return torch.zeros(rows, *self.inputs.shape)
