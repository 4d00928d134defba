"""Bins whose edges each separately trained member draws at random."""

import torch
from torch import Tensor

from uqstudy.outputs.binned import Binned


class RandomPartition(Binned):
    kind: str = "random_partition"

    def choose_edges(self, knots: int, edges: int) -> Tensor:
        inner = 1 + torch.randperm(knots - 2)[: edges - 2]
        return torch.cat([torch.tensor([0, knots - 1]), inner]).sort().values
