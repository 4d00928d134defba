"""A single network, which every other method is compared with."""

from uqstudy.methods.method import Method
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext


class Base(Method):
    kind: str = "base"

    def fit(self, context: FitContext) -> list[Stack]:
        return context.trained_base().split(1)
