"""Networks with their own initialisation and shuffle (Lakshminarayanan et al. 2017)."""

from torch import Tensor

from uqstudy.core.methods.method import Members, Method
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.job import Job, NewNetwork


class FullEnsemble(Method):
    kind: str = "full_ensemble"
    members: Members = 5

    def fit(self, job: Job) -> list[Stack]:
        return job.train(job.new_network, self.members).split(self.members)

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Stack:
        return Stack.of([new_network()] * self.members)
