"""Several heads on one frozen trunk (Valdenegro-Toro 2019)."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.replace_layers import weighted_layers
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext, NetworkBuilder
from uqstudy.training.features import LiveFeatures, cached_features


class SubEnsemble(Method):
    kind: str = "sub_ensemble"
    heads: Members = 5
    head_layers: int = Field(2, ge=1, description="layers with weights in each head")
    head_share: float = Field(1.0, gt=0, le=10, description="of the epochs, for the later heads")
    cache_mb: int = Field(4000, ge=0, description="for the trunk's features; past it, none is kept")

    def fit(self, context: FitContext) -> list[nn.Module]:
        base = context.trained_base()
        trunks, first_heads = zip(
            *(self._cut(base.member(r)) for r in range(context.repeats)), strict=True
        )
        heads: list[list[nn.Module]] = [[head] for head in first_heads]
        if self.heads > 1:
            later = self._train_heads(context, Stack.of(trunks))
            for index in range(later.size):
                heads[index // (self.heads - 1)].append(later.member(index))
        return [_assemble(*parts) for parts in zip(trunks, heads, strict=True)]

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> nn.Module:
        trunk, head = self._cut(new_network())
        return _assemble(trunk, [head] * self.heads)

    def caches(self, activations: float) -> dict[str, float]:
        return {"cache_mb": min(activations / 2, self.cache_mb * 1e6)}

    def _train_heads(self, context: FitContext, trunks: Stack) -> Stack:
        """Trains the other heads on the frozen trunks' features.

        The trunks are not part of the stack that trains, so none of their weights or statistics
        change.
        """
        train, validation = context.objective.train, context.objective.validation
        epochs = max(1, round(self.head_share * context.objective.settings.epochs))
        row, _ = next(train.in_order(trunks.eval().size, 2))
        with torch.no_grad():
            row_bytes = trunks.forward_per_member(row).nbytes / row.shape[1]
        if row_bytes * (train.views * len(train) + len(validation)) <= self.cache_mb * 1e6:
            passes, features = (
                train.views,
                [cached_features(trunks, r) for r in (train, validation)],
            )
        else:
            passes = epochs
            features = [LiveFeatures(r.x, r.y, trunks, r) for r in (train, validation)]
        context.history.flops += (
            passes * len(train) * forward_cost(trunks.forward_per_member, row[:, :1]).flops
        )
        objective = replace(
            context.objective.with_settings(epochs=epochs),
            train=features[0],
            validation=features[1],
        )
        return replace(context, objective=objective).train(
            lambda: self._cut(context.new_network())[1], self.heads - 1, "heads"
        )

    def _cut(self, network: nn.Module) -> tuple[nn.Sequential, nn.Sequential]:
        """Splits a network into its trunk and its head."""
        assert isinstance(network, nn.Sequential)
        starts, layers = weighted_layers(network), list(network)
        if len(starts) < 2:
            raise SettingError(
                "head_layers",
                "the network has no place to cut. It must be an nn.Sequential with at least two "
                "layers that have weights: add a hidden layer.",
            )
        if self.head_layers >= len(starts):
            raise SettingError(
                "head_layers",
                f"should be from 1 to {len(starts) - 1}, because the network has {len(starts)} "
                f"layers with weights and the trunk needs one. It is {self.head_layers}.",
            )
        cut = starts[-self.head_layers]
        return nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])


def _assemble(trunk: nn.Module, heads: list[nn.Module]) -> nn.Module:
    return nn.Sequential(trunk, Stack.of(heads))
