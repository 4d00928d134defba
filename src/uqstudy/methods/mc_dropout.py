"""Dropout that stays on at prediction (Gal and Ghahramani 2016)."""

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.inputs import as_floats
from uqstudy.networks.repeat_rows import RepeatRows, SplitMembers
from uqstudy.networks.replace_layers import replace_layers, weighted_layers
from uqstudy.training.context import FitContext, NetworkBuilder, seeded


class McDropout(Method):
    kind: str = "mc_dropout"
    shares_weights = True
    samples: Members = Field(30, description="masks drawn for prediction")
    rate: float = Field(0.1, gt=0, lt=1, description="share of units dropped")

    def fit(self, context: FitContext) -> list[SplitMembers]:
        stack = context.train(lambda: self._with_dropout(context.new_network())).cpu()
        members = []
        for repeat, seed in enumerate(context.seeds("draw")):
            with seeded(seed):
                members.append(
                    self._fix_masks(stack.member(repeat), context.objective.train.x[0, :1])
                )
        return members

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> SplitMembers:
        return self._fix_masks(self._with_dropout(new_network()), row)

    def _with_dropout(self, network: nn.Sequential) -> nn.Sequential:
        """Sets the rate of the network's dropout layers, or adds some if it has none."""
        if replace_layers(network, nn.Dropout, lambda _: nn.Dropout(self.rate)):
            return network
        places = weighted_layers(network)[1:]
        if not places:
            raise SettingError(
                "kind",
                f"{self.kind} finds no place for dropout. Give the network a hidden layer, or "
                "nn.Dropout layers of its own.",
            )
        for place in reversed(places):
            network.insert(place, nn.Dropout(self.rate))
        return network

    @torch.no_grad()
    def _fix_masks(self, network: nn.Module, row: Tensor) -> SplitMembers:
        """Draws `samples` masks for each dropout layer, which prediction then reuses."""
        replace_layers(network, nn.Dropout, lambda _: FixedMasks(self.rate, self.samples))
        assert isinstance(network, nn.Sequential)
        masked = [any(isinstance(m, FixedMasks) for m in layer.modules()) for layer in network]
        network.insert(masked.index(True), RepeatRows(self.samples))  # what comes before runs once
        members = MaskedMembers(network).eval()
        members(as_floats(row.cpu()))  # shows each layer the shapes that it must draw
        for layer in members.modules():
            if isinstance(layer, FixedMasks):
                layer.drawing = False
        return members


class MaskedMembers(SplitMembers):
    """Starts every pass at each layer's first mask, even if the last pass ended in an error."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.modules():
            if isinstance(layer, FixedMasks):
                layer.calls = 0
        return super().forward(x)


class FixedMasks(nn.Module):
    """A mask for each member, so that a row's answer depends on no other row.

    A network may call one dropout layer at several places. Each call has masks of its own.
    """

    def __init__(self, rate: float, members: int) -> None:
        super().__init__()
        self.rate, self.members = rate, members
        self.drawing, self.calls = True, 0

    def forward(self, x: Tensor) -> Tensor:
        if self.drawing:
            kept = torch.rand(self.members, 1, *x.shape[1:]) >= self.rate
            self.register_buffer(f"mask_{self.calls}", kept.to(x) / (1 - self.rate))
        masks = list(self.buffers())
        mask = masks[self.calls % len(masks)]
        self.calls += 1
        return (x.unflatten(0, (self.members, -1)) * mask).flatten(0, 1)
