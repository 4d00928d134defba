"""Independent SWAG runs, which can see several modes (Wilson and Izmailov 2020)."""

from pydantic import Field
from torch import Tensor

from uqstudy.core.methods.method import Members
from uqstudy.core.methods.swag import Swag
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.job import Job, NewNetwork


class MultiSwag(Swag):
    kind: str = "multi_swag"
    members: Members = Field(5, description="independent runs")
    samples: Members = Field(6, description="networks drawn from each run")

    def fit(self, job: Job) -> list[Stack]:
        draws = self.draw_around(job.train(job.new_network, self.members), job)
        # Runs take turns, so that the first few members already span them.
        order = sorted(range(self.members * self.samples), key=lambda draw: draw % self.samples)
        return [repeat.select(order) for repeat in draws.split(len(order))]

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Stack:
        return Stack.of([new_network()] * (self.members * self.samples))
