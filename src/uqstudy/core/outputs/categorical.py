"""Class probabilities."""

from torch import Tensor

from uqstudy.core.outputs.output import Distribution, Output
from uqstudy.core.target import Target


class Categorical(Output):
    kind: str = "categorical"
    task = "classification"

    def width(self, target: Target) -> int:
        assert target.classes
        return target.classes

    def distribution(self, numbers: Tensor) -> Distribution:
        return Softmax(numbers)

    def nll_and_slopes(self, numbers: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = numbers.log_softmax(1)
        nll = log_probs.gather(1, y).neg_()
        return nll, log_probs.exp_().scatter_(1, y, nll.neg().expm1_())


class Softmax(Distribution):
    def __init__(self, logits: Tensor) -> None:
        self.logits = logits

    def log_prob(self, y: Tensor) -> Tensor:
        # Transposed, because a stack's rows lie last in memory.
        log_probs = self.logits.mT.log_softmax(-2)
        return log_probs.gather(-2, y.mT.expand(*log_probs.shape[:-2], -1, -1)).mT
