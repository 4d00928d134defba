"""A single network, which every other method is compared with."""

from torch import Tensor

from uqstudy.methods.method import Method
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext, NetworkBuilder


class Base(Method):
    kind: str = "base"

    def fit(self, context: FitContext) -> list[Stack]:
        return context.trained_base().split(1)

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> Stack:
        return Stack.of([new_network()])
