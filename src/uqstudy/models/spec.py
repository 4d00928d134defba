"""Everything about a network model except its weights. It is stored as `model.json`."""

import torch
from torch import Tensor, nn

from uqstudy.config.options import Options
from uqstudy.errors import UserError
from uqstudy.methods import AnyMethod
from uqstudy.methods.method import as_members
from uqstudy.networks.custom import Factory, build_with, run_user_network
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.kinds import AnyNetwork
from uqstudy.networks.trained import ReadOutputs
from uqstudy.outputs import AnyOutput
from uqstudy.outputs.target import Target
from uqstudy.training.context import NetworkBuilder, seeded


class ModelSpec(Options):
    method: AnyMethod
    output: AnyOutput
    target: Target
    inputs: InputSpec
    network: AnyNetwork | None = None  # None in a model from `uqstudy.fit`
    pretrained: bool = False  # by the user, so that the network's outputs are in the target's units

    def networks(self, factory: Factory | None = None, fresh: bool = True) -> NetworkBuilder:
        """Returns a function that builds a network, with the output's last layer.

        `fresh` is false for a factory of trained networks.
        """
        width = self.output.width(self.target)

        def new_network() -> nn.Sequential:
            if factory is not None:
                body = build_with(factory, self.inputs, width)
            elif self.network is not None:
                body = self.network.build(self.inputs, width)
            else:
                raise UserError("This model was made with your own network. Pass its factory.")
            if self.pretrained:
                body.append(self._reader(body, fresh))
            network = nn.Sequential(*body, self.output.last_layer(self.target))
            return network.to("cpu", torch.get_default_dtype())

        return new_network

    def untrained(self, factory: Factory | None = None) -> nn.Module:
        """Builds members that saved weights can be loaded into.

        It raises `SettingError` if the method cannot use the network, so it also serves as a check.
        """
        with seeded(0):
            return as_members(self.method.untrained(self.networks(factory), self.blank_rows(1)))

    def notes(self, factory: Factory | None) -> list[str]:
        """Says where the method reaches only a part of the network."""
        with seeded(0):
            return self.method.notes(self.networks(factory)(), self.blank_rows(1))

    def blank_rows(self, rows: int) -> Tensor:
        return self.inputs.blank_rows(rows)

    def _reader(self, body: nn.Module, fresh: bool) -> ReadOutputs:
        """A fresh network that starts near 0 learns the standardised target, which is quicker."""
        width, centre = self.output.width(self.target), self.target.centre
        start = float(run_user_network(body, self.blank_rows(2)).mean()) if fresh else centre
        if abs(start) < abs(start - centre):
            return ReadOutputs(width, 0.0, 1.0)
        return ReadOutputs(width, centre, self.target.scale)
