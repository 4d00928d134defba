"""The recipe of a model: everything about it but its weights."""

import torch
from torch import Tensor, nn

from uqstudy.core.methods import AnyMethod
from uqstudy.core.networks.custom import Factory, build_with
from uqstudy.core.networks.kinds import AnyNetwork
from uqstudy.core.networks.network import Inputs
from uqstudy.core.outputs import AnyOutput
from uqstudy.core.target import Target
from uqstudy.core.training.job import NewNetwork, seeded
from uqstudy.errors import UserError
from uqstudy.options import Options


class Design(Options):
    method: AnyMethod
    output: AnyOutput
    target: Target
    inputs: Inputs
    network: AnyNetwork | None = None  # None in a model from `uqstudy.fit`

    def networks(self, factory: Factory | None = None) -> NewNetwork:
        """A maker of fresh networks, each ending in the output's last layer."""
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
        """Members of the right shape, or the reason why the method cannot use the network."""
        with seeded(0):
            return self.method.untrained(self.networks(factory), self.blank_rows(1))

    def blank_rows(self, rows: int) -> Tensor:
        return torch.zeros(rows, *self.inputs.shape)
