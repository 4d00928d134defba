"""Plain networks: the one that every method is compared with, and ensembles of them."""

from uqstudy.methods.method import Members, Method
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext


class Base(Method):
    kind: str = "base"

    def fit(self, context: FitContext) -> list[Stack]:
        return context.trained_base().split(1)


class FullEnsemble(Method):
    """Networks with their own initialisation and shuffle (Lakshminarayanan et al. 2017)."""

    kind: str = "full_ensemble"
    members: Members = 5

    def fit(self, context: FitContext) -> list[Stack]:
        return context.train_like_base(self.members).split(self.members)
