"""One network."""

from torch import Tensor

from uqstudy.core.methods.method import Method
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.job import Job, NewNetwork


class Base(Method):
    kind: str = "base"

    def fit(self, job: Job) -> list[Stack]:
        return job.trained_base().split(1)

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Stack:
        return Stack.of([new_network()])
