"""Mean-field Gaussian weights, fitted by variational inference (Blundell et al. 2015)."""

import math
from copy import deepcopy
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call

from uqstudy.core.methods.method import Members, Method
from uqstudy.core.networks.layer import Noise, StackableLayer
from uqstudy.core.networks.stack import Stack
from uqstudy.core.networks.surgery import replace_layers
from uqstudy.core.training.job import Job, NewNetwork, seeded
from uqstudy.errors import SettingError

FIRST_SD = 0.01
SD_PACE = 5  # at the pace of the means, the sds would end a short training near where they began


class Bnn(Method):
    kind: str = "bnn"
    samples: Members = Field(30, description="networks drawn for prediction")
    prior_sd: float = Field(1.0, gt=0, description="of each weight's zero-mean Gaussian prior")
    beta: float = Field(0.01, ge=0, description="weight of the KL term; 1 is the exact ELBO")

    def fit(self, job: Job) -> list[Stack]:
        rows = len(job.trainer.train.y)
        trainer = replace(job.trainer, penalty=lambda stack: self.penalty(stack, rows))
        stack = replace(job, trainer=trainer).train(lambda: self._convert(job.new_network())).cpu()
        members = []
        for repeat, seed in enumerate(job.seeds("draw")):
            with seeded(seed):
                members.append(self._draw(stack.member(repeat)))
        return members

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Stack:
        return self._draw(self._convert(new_network()))

    def penalty(self, stack: Stack, rows: int) -> Tensor:
        layers = (layer for layer in stack.modules() if isinstance(layer, Bayesian))
        return self.beta / rows * torch.stack([layer.kl(self.prior_sd) for layer in layers]).sum(0)

    def _convert(self, network: nn.Sequential) -> nn.Sequential:
        dense = replace_layers(network, nn.Linear, BayesianLinear)
        if not dense + replace_layers(network, nn.Conv2d, BayesianConv):
            raise SettingError("kind", f"{self.kind} needs an nn.Linear or nn.Conv2d layer.")
        return network

    def _draw(self, posterior: nn.Module) -> Stack:
        networks = [deepcopy(posterior) for _ in range(self.samples)]
        for network in networks:
            for kind in (BayesianLinear, BayesianConv):
                replace_layers(network, kind, Bayesian.draw)
        return Stack.of(networks)


class Bayesian(nn.Module):
    """Trains by drawing activations, not weights, for quieter gradients (Kingma et al. 2015).

    The bias is a point estimate. Outside training the layer uses its mean weights.
    """

    def __init__(self, plain: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        self.plain, self.axes = plain, tuple(range(-plain.weight.ndim, 0))
        self.mean = plain.weight
        plain.register_parameter("weight", None)  # so renamed, it gets no decay beside the prior
        self.spread = nn.Parameter(torch.full_like(self.mean, math.log(FIRST_SD) / SD_PACE))

    @property
    def log_sd(self) -> Tensor:
        return SD_PACE * self.spread

    def kl(self, prior_sd: float) -> Tensor:
        second_moment = (self.mean.square() + (2 * self.log_sd).exp()) / prior_sd**2
        return (second_moment / 2 - self.log_sd + (math.log(prior_sd) - 0.5)).sum(self.axes)

    @torch.no_grad()
    def draw(self) -> nn.Module:
        """Uses this layer up."""
        self.plain.weight = nn.Parameter(torch.normal(self.mean, self.log_sd.exp()))
        return self.plain


class BayesianLinear(Bayesian, StackableLayer):
    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        mean = self.mean @ x
        if self.plain.bias is not None:
            mean = mean + self.plain.bias.unsqueeze(-1)
        if not self.training:
            return mean
        sd = ((2 * self.log_sd).exp() @ x.square() + 1e-12).sqrt()
        return torch.addcmul(mean, sd, noise.like(mean, torch.randn))


class BayesianConv(Bayesian):
    def forward(self, x: Tensor) -> Tensor:
        mean = self._convolve(x, self.mean, self.plain.bias)
        if not self.training:
            return mean
        sd = (self._convolve(x.square(), (2 * self.log_sd).exp(), None) + 1e-12).sqrt()
        return torch.addcmul(mean, sd, torch.randn_like(mean))

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional_call(self.plain, {"weight": weight, "bias": bias}, (x,))  # type: ignore[dict-item]
