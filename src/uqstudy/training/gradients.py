"""Computes a batch's losses and gradients. Each member gets those that it would get alone."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from uqstudy.networks.stack import Stack
from uqstudy.training.backprop.losses import nll_and_grad
from uqstudy.training.backprop.network import Backprop
from uqstudy.training.objective import Objective, repeated_for

Step = tuple[Tensor, Sequence[Tensor]]  # each member's loss, and the gradients
GradientFunction = Callable[[Tensor, Tensor], Step]  # of inputs and targets


def gradient_function(objective: Objective, stack: Stack, images: bool) -> GradientFunction:
    """Returns the quickest function from a batch `(x, y)` to losses and gradients.

    That is the hand-written backward pass if it covers the network and the loss, and otherwise
    autograd. On images, autograd runs for one member at a time.
    """
    if images and stack.size > 1:
        return partial(_member_by_member, [by_autograd(objective, view) for view in stack.views()])
    backprop = None if images or objective.penalty or objective.criterion else Backprop.of(stack)
    return (
        partial(_by_hand, objective, stack, backprop) if backprop else by_autograd(objective, stack)
    )


def by_autograd(objective: Objective, stack: Stack) -> GradientFunction:
    weights = [weight for weight in stack.parameters() if weight.requires_grad]

    @torch.enable_grad()
    def gradients(x: Tensor, y: Tensor) -> Step:
        loss = objective.loss(stack, x, y)
        ones = torch.ones_like(loss)
        return loss.detach(), torch.autograd.grad(loss, weights, ones, materialize_grads=True)

    return gradients


def _by_hand(objective: Objective, stack: Stack, backprop: Backprop, x: Tensor, y: Tensor) -> Step:
    with torch.no_grad():
        y = objective.jittered(y, stack.rng)
        params = backprop.forward(x.mT)
        rows = params.shape[2]
        nll, grad = nll_and_grad(objective.output, params, repeated_for(rows, y).mT)
        return nll.mean((1, 2)), backprop.backward(grad.div_(rows))


def _member_by_member(members: list[GradientFunction], x: Tensor, y: Tensor) -> Step:
    """Runs the members in turn, so that only one's activations are in memory."""
    steps = (own(*batch) for own, *batch in zip(members, x.split(1), y.split(1), strict=True))
    losses, gradients = zip(*steps, strict=True)
    return torch.cat(losses), [torch.cat(same) for same in zip(*gradients, strict=True)]
