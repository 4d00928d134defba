"""Networks with their own initialisation and shuffle (Lakshminarayanan et al. 2017)."""

from uqstudy.methods.method import Members, Method
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext


class FullEnsemble(Method):
    kind: str = "full_ensemble"
    members: Members = 5

    def fit(self, context: FitContext) -> list[Stack]:
        return context.train(context.new_network, self.members).split(self.members)
