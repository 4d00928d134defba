"""Members that share each weight matrix up to a rank-one factor (Wen et al. 2020)."""

from torch import Tensor, nn

from uqstudy.errors import SettingError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.rank_one import RankOneConv, RankOneLinear
from uqstudy.networks.repeat_rows import RepeatRows, SplitMembers
from uqstudy.networks.replace_layers import replace_layers
from uqstudy.training.context import FitContext, NetworkBuilder


class BatchEnsemble(Method):
    kind: str = "batch_ensemble"
    shares_weights = True
    members: Members = 5

    def fit(self, context: FitContext) -> list[SplitMembers]:
        stack = context.train(lambda: self._convert(context.new_network()))
        return [SplitMembers(stack.member(repeat)) for repeat in range(context.repeats)]

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> SplitMembers:
        return SplitMembers(self._convert(new_network()))

    def _convert(self, network: nn.Sequential) -> nn.Sequential:
        """Swaps in rank-one layers, and repeats the input rows for each member."""
        dense = replace_layers(network, nn.Linear, lambda layer: RankOneLinear(layer, self.members))
        if not dense + replace_layers(network, nn.Conv2d, lambda c: RankOneConv(c, self.members)):
            raise SettingError("kind", f"{self.kind} needs an nn.Linear or nn.Conv2d layer.")
        return nn.Sequential(RepeatRows(self.members), *network)
