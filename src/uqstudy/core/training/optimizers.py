"""Update rules for stacked weights. `torch.optim` takes seconds to start, and slows each step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.settings import Training


class Optimizer(ABC):
    """Decays weight matrices and kernels only: no bias, norm or per-member factor."""

    def __init__(self, stack: Stack) -> None:
        named = {name: p for name, p in stack.named_parameters() if p.requires_grad}
        self.parameters = list(named.values())
        self.decayed = [p.detach() for n, p in named.items() if n.endswith("weight") and p.ndim > 2]
        self.weights = [p.detach() for p in self.parameters]

    @abstractmethod
    def step(self, gradients: Sequence[Tensor], progress: float) -> None: ...


class AdamW(Optimizer):
    def __init__(self, stack: Stack, training: Training) -> None:
        super().__init__(stack)
        self.training = training
        self.means = [torch.zeros_like(w) for w in self.weights]
        self.squares = [torch.zeros_like(w) for w in self.weights]
        self.steps = self.weights[0].new_zeros((), dtype=torch.float32)

    def step(self, gradients: Sequence[Tensor], progress: float) -> None:
        rate = self.training.rate(progress)
        if self.training.weight_decay:
            for weight in self.decayed:
                weight.mul_(1 - rate * self.training.weight_decay)
        self.steps.add_(1)
        # The project's one private torch call. A test holds it to `torch.optim.AdamW`.
        torch._fused_adamw_(
            self.weights,
            [gradient.contiguous() for gradient in gradients],
            self.means,
            self.squares,
            [],
            [self.steps] * len(self.weights),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class Sgd(Optimizer):
    """With momentum 0.9, at a constant rate for each member."""

    def __init__(self, stack: Stack, rates: Tensor, decay: float) -> None:
        super().__init__(stack)
        self.kept = [per_member(1 - decay * rates.to(w), w) for w in self.decayed]
        self.rates = [per_member(rates.to(w), w) for w in self.weights]
        self.velocities = [torch.zeros_like(w) for w in self.weights]

    def step(self, gradients: Sequence[Tensor], progress: float) -> None:
        for weight, kept in zip(self.decayed, self.kept, strict=True):
            weight.mul_(kept)
        for weight, gradient, velocity, rate in zip(
            self.weights, gradients, self.velocities, self.rates, strict=True
        ):
            torch.add(gradient, velocity, alpha=0.9, out=velocity)
            weight.addcmul_(velocity, rate, value=-1)


def clip_each_member(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    norms = torch.stack([g.reshape(len(g), -1).norm(dim=1) for g in gradients]).norm(dim=0)
    shrink = (limit / (norms + 1e-6)).clamp(max=1)
    return [g * per_member(shrink, g) for g in gradients]


def per_member(values: Tensor, like: Tensor) -> Tensor:
    """Shapes (members,) to broadcast against a stacked tensor."""
    return values.view(-1, *[1] * (like.ndim - 1))
