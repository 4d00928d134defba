"""Mean-field Gaussian weights, fitted by variational inference (Blundell et al. 2015)."""

import math
from copy import deepcopy
from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor, nn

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
        layers = (layer for layer in stack.modules() if isinstance(layer, BayesianLinear))
        return self.beta / rows * torch.stack([layer.kl(self.prior_sd) for layer in layers]).sum(0)

    def _convert(self, network: nn.Sequential) -> nn.Sequential:
        if not replace_layers(network, nn.Linear, BayesianLinear):
            raise SettingError("kind", f"{self.kind} needs a network with an nn.Linear layer.")
        return network

    def _draw(self, posterior: nn.Module) -> Stack:
        networks = [deepcopy(posterior) for _ in range(self.samples)]
        for network in networks:
            replace_layers(network, BayesianLinear, BayesianLinear.draw)
        return Stack.of(networks)


class BayesianLinear(StackableLayer):
    """Trains by drawing activations, not weights, for quieter gradients (Kingma et al. 2015).

    The bias is a point estimate. Outside training the layer uses its mean weights.
    """

    def __init__(self, dense: nn.Linear) -> None:
        super().__init__()
        self.mean = dense.weight
        self.spread = nn.Parameter(torch.full_like(dense.weight, math.log(FIRST_SD) / SD_PACE))
        self.bias = dense.bias

    @property
    def log_sd(self) -> Tensor:
        return SD_PACE * self.spread

    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        mean = self.mean @ x
        if self.bias is not None:
            mean = mean + self.bias.unsqueeze(-1)
        if not self.training:
            return mean
        sd = ((2 * self.log_sd).exp() @ x.square() + 1e-12).sqrt()
        return torch.addcmul(mean, sd, noise.like(mean, torch.randn))

    def kl(self, prior_sd: float) -> Tensor:
        second_moment = (self.mean.square() + (2 * self.log_sd).exp()) / prior_sd**2
        return (second_moment / 2 - self.log_sd + (math.log(prior_sd) - 0.5)).sum((-2, -1))

    @torch.no_grad()
    def draw(self) -> nn.Linear:
        outputs, inputs = self.mean.shape
        dense = nn.Linear(inputs, outputs, bias=False)
        dense.weight.copy_(torch.normal(self.mean, self.log_sd.exp()))
        dense.bias = self.bias
        return dense
