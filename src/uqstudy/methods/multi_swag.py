"""Independent SWAG runs, which can see several modes (Wilson and Izmailov 2020)."""

from pydantic import Field

from uqstudy.methods.method import Members
from uqstudy.methods.swag import Swag
from uqstudy.networks.stack import Stack
from uqstudy.training.context import FitContext


class MultiSwag(Swag):
    kind: str = "multi_swag"
    members: Members = Field(5, description="independent runs")
    samples: Members = Field(6, description="networks drawn from each run")

    def fit(self, context: FitContext) -> list[Stack]:
        draws = self.draw_around(context.train(context.new_network, self.members), context)
        # Interleave the runs, so that the first few members already come from all of them.
        order = sorted(range(self.members * self.samples), key=lambda draw: draw % self.samples)
        return [repeat.select(order) for repeat in draws.split(len(order))]
