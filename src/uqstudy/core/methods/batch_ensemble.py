"""Members that share each weight matrix up to a rank-one factor (Wen et al. 2020)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from uqstudy.core.methods.method import Members, Method
from uqstudy.core.networks.folded import Repeat, Unfold
from uqstudy.core.networks.layer import Pullback, TracedLayer
from uqstudy.core.networks.surgery import replace_layers
from uqstudy.core.training.job import Job, NewNetwork
from uqstudy.errors import SettingError


class BatchEnsemble(Method):
    kind: str = "batch_ensemble"
    shares_weights = True
    members: Members = 5

    def fit(self, job: Job) -> list[Unfold]:
        stack = job.train(lambda: self._convert(job.new_network()))
        return [Unfold(stack.member(repeat)) for repeat in range(job.repeats)]

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Unfold:
        return Unfold(self._convert(new_network()))

    def _convert(self, network: nn.Sequential) -> nn.Sequential:
        dense = replace_layers(network, nn.Linear, lambda layer: FoldedLinear(layer, self.members))
        if not dense + replace_layers(network, nn.Conv2d, lambda c: FoldedConv(c, self.members)):
            raise SettingError("kind", f"{self.kind} needs an nn.Linear or nn.Conv2d layer.")
        return nn.Sequential(Repeat(self.members), *network)


class FoldedLinear(TracedLayer):
    """s_m * W(r_m * x) + b_m, on rows that `Repeat` has laid end to end."""

    def __init__(self, dense: nn.Linear, members: int) -> None:
        super().__init__()
        bias = torch.zeros(dense.out_features) if dense.bias is None else dense.bias.detach()
        self.weight = dense.weight
        self.r = nn.Parameter(_random_signs(members, dense.in_features))
        self.s = nn.Parameter(_random_signs(members, dense.out_features))
        self.bias = nn.Parameter(bias.repeat(members, 1))

    def forward(self, x: Tensor) -> Tensor:
        """The factors scale whichever is smaller: the rows or the weights."""
        members, inputs = self.r.shape
        rows = x.reshape(members, -1, inputs)
        if rows.shape[1] < inputs:
            return super().forward(x)
        weights = (self.r.unsqueeze(1) * self.weight).mul_(self.s.unsqueeze(2))
        return rows.bmm(weights.mT).add_(self.bias.unsqueeze(1)).view(*x.shape[:-1], -1)

    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        r, s, bias = (t.mT.unsqueeze(-1) for t in (self.r, self.s, self.bias))
        weight, by_member = self.weight, (r.shape[-2], -1)
        x = x.unflatten(-1, by_member)
        scaled = (x * r).flatten(-2)
        shared = (weight @ scaled).unflatten(-1, by_member)

        def pullback(g: Tensor, further: bool) -> list[Tensor]:
            g = g.unflatten(-1, by_member)
            of_bias, of_s = g.sum(-1).mT, shared.mul_(g).sum(-1).mT
            of_shared = g.mul_(s).flatten(-2)
            of_weight = of_shared @ scaled.mT
            of_scaled = (weight.mT @ of_shared).unflatten(-1, by_member)
            of_r = torch.mul(of_scaled, x, out=scaled.view_as(x)).sum(-1).mT
            return [of_scaled.mul_(r).flatten(-2), of_weight, of_r, of_s, of_bias]

        return (shared * s).add_(bias).flatten(-2), pullback


class FoldedConv(nn.Module):
    """The same for channels. Random signs would leave the members no filter in common."""

    def __init__(self, convolution: nn.Conv2d, members: int) -> None:
        super().__init__()
        self.r = nn.Parameter(1 + torch.randn(members, 1, convolution.in_channels, 1, 1) / 2)
        self.s = nn.Parameter(1 + torch.randn(members, 1, convolution.out_channels, 1, 1) / 2)
        bias, self.bias = convolution.bias, None
        if bias is not None:
            self.bias = nn.Parameter(bias.detach()[:, None, None].expand_as(self.s).clone())
        self.shared = convolution
        convolution.bias = None

    def forward(self, x: Tensor) -> Tensor:
        by_member = (len(self.r), -1)
        shared = self.shared((x.unflatten(0, by_member) * self.r).flatten(0, 1))
        own = shared.unflatten(0, by_member) * self.s
        return (own if self.bias is None else own + self.bias).flatten(0, 1)


class BatchEnsembleLinear(FoldedLinear):
    """A dense layer in which member m has the weights `weight * outer(s[m], r[m])`.

    (rows, inputs) or (members, rows, inputs) -> (members, rows, outputs).
    """

    def __init__(self, inputs: int, outputs: int, *, members: int) -> None:
        super().__init__(nn.Linear(inputs, outputs), members)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.expand(len(self.r), -1, -1))


class BatchEnsembleMLP(nn.Sequential):
    """`BatchEnsembleLinear` layers and ReLUs: (rows, inputs) -> (members, rows, outputs)."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, *, members: int) -> None:
        layers: list[nn.Module] = []
        for before, after in pairwise([inputs, *hidden, outputs]):
            layers += [BatchEnsembleLinear(before, after, members=members), nn.ReLU()]
        super().__init__(*layers[:-1])


def _random_signs(*shape: int) -> Tensor:
    return torch.randn(shape).sign()
