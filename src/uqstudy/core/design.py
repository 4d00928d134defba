"""The recipe of a model: everything about it but its weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uqstudy.core.methods import AnyMethod
from uqstudy.core.networks.mlp import Inputs, Mlp
from uqstudy.core.outputs import AnyOutput
from uqstudy.core.target import Target
from uqstudy.core.training.job import NewNetwork, seeded
from uqstudy.errors import UserError
from uqstudy.options import Options

Factory = Callable[[int], nn.Module]  # from the number of outputs to a fresh network


class Design(Options):
    method: AnyMethod
    output: AnyOutput
    target: Target
    inputs: Inputs
    network: Mlp | None = None  # None where the user's own factory makes it

    def networks(self, factory: Factory | None = None) -> NewNetwork:
        """A maker of fresh networks, each ending in the output's last layer."""
        width = self.output.width(self.target)

        def new_network() -> nn.Sequential:
            if factory is not None:
                body = factory(width)
            elif self.network is not None:
                body = self.network.build(self.inputs, width)
            else:
                raise UserError("This model was made with your own network. Pass its factory.")
            layers = list(body) if type(body) is nn.Sequential else [body]
            network = nn.Sequential(*layers, self.output.last_layer(self.target))
            return network.to("cpu", torch.get_default_dtype())

        return new_network

    def untrained(self, factory: Factory | None = None) -> nn.Module:
        """Members of the right shape, or the reason why the method cannot use the network."""
        with seeded(0):
            return self.method.untrained(self.networks(factory), self.blank_rows(1))

    def blank_rows(self, rows: int) -> Tensor:
        return torch.zeros(rows, *self.inputs.shape)
