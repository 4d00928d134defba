"""Three ways to a batch's losses and gradients. Each member gets those that it would get alone."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from uqstudy.core.networks.backprop import Backprop
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.trainer import Trainer, repeated_for

Step = tuple[Tensor, Sequence[Tensor]]  # each member's loss, and the gradients
Gradients = Callable[[Tensor, Tensor], Step]  # of inputs and targets


def quickest_way(trainer: Trainer, stack: Stack, images: bool) -> Gradients:
    if images and stack.size > 1:
        return partial(_in_turn, [by_autograd(trainer, view) for view in stack.views()])
    backprop = None if images or trainer.penalty else Backprop.of(stack)
    return partial(_by_hand, trainer, stack, backprop) if backprop else by_autograd(trainer, stack)


def by_autograd(trainer: Trainer, stack: Stack) -> Gradients:
    weights = [weight for weight in stack.parameters() if weight.requires_grad]

    @torch.enable_grad()
    def gradients(x: Tensor, y: Tensor) -> Step:
        loss = trainer.loss(stack, x, y)
        ones = torch.ones_like(loss)
        return loss.detach(), torch.autograd.grad(loss, weights, ones, materialize_grads=True)

    return gradients


def _by_hand(trainer: Trainer, stack: Stack, backprop: Backprop, x: Tensor, y: Tensor) -> Step:
    with torch.no_grad():
        y = trainer.jittered(y, stack.noise)
        numbers = backprop.forward(x.mT)
        rows = numbers.shape[2]
        nll, slopes = trainer.output.nll_and_slopes(numbers, repeated_for(rows, y).mT)
        return nll.mean((1, 2)), backprop.backward(slopes.div_(rows))


def _in_turn(members: list[Gradients], x: Tensor, y: Tensor) -> Step:
    """One member's activations at a time stay in the cache, and bound the memory."""
    steps = (own(*batch) for own, *batch in zip(members, x.split(1), y.split(1), strict=True))
    losses, gradients = zip(*steps, strict=True)
    return torch.cat(losses), [torch.cat(same) for same in zip(*gradients, strict=True)]
