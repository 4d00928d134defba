"""Several heads on one frozen trunk (Valdenegro-Toro 2019)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.layers import (
    Parts,
    cut_before,
    has_matrix,
    input_shapes,
    named_head,
    submodules,
    weighted_layers,
)
from uqstudy.networks.stack import MemberRng, Stack
from uqstudy.options import Auto, listing
from uqstudy.training.batches import LiveFeatures, cached_features
from uqstudy.training.context import FitContext, NetworkBuilder

NOISY_VIEWS = 10


class SubEnsemble(Method):
    kind: str = "sub_ensemble"
    why_identical = "The head has no weights that train. Name another `head`."
    heads: Members = 5
    head_layers: Annotated[int, Auto(1, 2, 3)] = Field(
        2, ge=1, description="layers with weights in each head"
    )
    head: str | None = Field(None, description="or the submodule with which a head starts")
    head_share: float = Field(1.0, gt=0, le=10, description="of the epochs, for the later heads")
    cache_mb: int = Field(4000, ge=0, description="for the trunk's features; past it, none is kept")

    def fit(self, context: FitContext) -> list[nn.Module]:
        base = context.trained_base().cpu()
        trunks, first_heads = zip(
            *(self._cut(base.member(r), context.row) for r in range(context.repeats)), strict=True
        )
        heads: list[list[nn.Module]] = [[head] for head in first_heads]
        if self.heads > 1:
            later = self._train_heads(context, Stack.of(trunks).to(context.executor.device))
            for index in range(later.size):
                heads[index // (self.heads - 1)].append(later.member(index))
        return [_assemble(*parts) for parts in zip(trunks, heads, strict=True)]

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> nn.Module:
        trunk, head = self._cut(new_network(), row)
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
        views = _views(context, epochs)
        fits = row_bytes * (len(views) * len(train) + len(validation)) <= self.cache_mb * 1e6
        if fits and train.repeatable:
            passes = len(views)
            features = [cached_features(trunks, train, views), cached_features(trunks, validation)]
        else:
            passes = epochs
            features = [
                LiveFeatures(r.x, r.y, trunks, r, device=r.device) for r in (train, validation)
            ]
        of_trunk = forward_cost(trunks.forward_per_member, row[:, :1]).flops
        context.history.feature_flops = passes * len(train) * of_trunk
        context.history.flops += context.history.feature_flops
        objective = replace(
            context.objective.with_settings(epochs=epochs),
            train=features[0],
            validation=features[1],
            noisy_inputs=0,
        )
        return replace(context, objective=objective).train(
            lambda: self._cut(context.new_network(), context.row)[1], self.heads - 1, "heads"
        )

    def _cut(self, network: nn.Module, row: Tensor) -> Parts:
        """Splits a network into its trunk and its head."""
        assert isinstance(network, nn.Sequential)
        names, starts = submodules(network), weighted_layers(network)
        if not self.head and len(starts) > 1:
            return self._cut_by_count(list(network), starts)
        start = named_head(network, self.head) if self.head else _last_child(network, row)
        parts = start is not None and cut_before(network, start, row)
        if parts and has_matrix(parts[0]):
            return parts
        if self.head:
            problem = (
                "needs a trunk before it, and the output must depend only on what it is given."
            )
            raise SettingError("head", f"'{self.head}' {problem} Try one of: {listing(names)}.")
        raise SettingError(
            "head_layers",
            "the network has no place to cut. Add a hidden layer"
            + (f", or set `head` to one of: {listing(names)}." if names else "."),
        )

    def _cut_by_count(self, layers: list[nn.Module], starts: list[int]) -> Parts:
        if self.head_layers >= len(starts):
            raise SettingError(
                "head_layers",
                f"should be from 1 to {len(starts) - 1}, because the network has {len(starts)} "
                f"layers with weights and the trunk needs one. It is {self.head_layers}.",
            )
        cut = starts[-self.head_layers]
        return nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])


def _views(context: FitContext, epochs: int) -> list[Callable[[Tensor], Tensor]]:
    """The versions of each row that the heads see, so that they get the base's augmentation."""
    objective = context.objective
    if objective.settings.input_noise:
        rng = MemberRng([torch.Generator().manual_seed(seed) for seed in context.seeds("noise")])
        return [partial(objective.noisy, rng=rng)] * min(NOISY_VIEWS, epochs)
    return [torch.clone, lambda x: x.flip(-1)][: objective.train.views]


def _assemble(trunk: nn.Module, heads: list[nn.Module]) -> nn.Module:
    return nn.Sequential(trunk, Stack.of(heads))


def _last_child(network: nn.Sequential, row: Tensor) -> nn.Module | None:
    """The default head of a module with a `forward` of its own: the child that it calls last."""
    children = {child for module in network for child in module.children() if has_matrix(child)}
    called = input_shapes(network, torch.cat([row, row]))
    return next((layer for layer in reversed(called) if layer in children), None)
