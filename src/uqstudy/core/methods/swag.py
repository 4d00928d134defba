"""A Gaussian fitted to the path of SGD around a trained network (Maddox et al. 2019)."""

import math
from collections import deque
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.core.methods.method import Members, Method
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.job import Job, NewNetwork
from uqstudy.core.training.optimizers import Sgd
from uqstudy.core.training.rows import Rows
from uqstudy.core.training.trainer import Trainer
from uqstudy.errors import SettingError, UserError

RATES = [0.1 / 3**step for step in range(9)]
TOLERATED_RISE = 0.1  # in the mean training loss, over an epoch at a rate on trial
NORM_ROWS = 4096  # enough for a mean and a variance
CLIP = 1.0  # a sharp likelihood has gradients that would throw SGD far from the optimum


class Swag(Method):
    kind: str = "swag"
    samples: Members = Field(30, description="networks drawn for prediction")
    epochs: int = Field(20, ge=2, le=100_000, description="of SGD, with a snapshot after each")
    rank: int = Field(20, ge=2, le=1000, description="snapshots in the low-rank part")
    lr: Annotated[float, Field(gt=0)] | Literal["auto"] = Field(
        "auto", description="auto takes the highest rate that keeps the fit"
    )
    weight_decay: float = Field(0.02, ge=0, description="keeps SGD moving after a perfect fit")

    def fit(self, job: Job) -> list[Stack]:
        return self.draw_around(job.trained_base(), job).split(self.samples)

    def untrained(self, new_network: NewNetwork, row: Tensor) -> Stack:
        return Stack.of([new_network()] * self.samples)

    def draw_around(self, runs: Stack, job: Job) -> Stack:
        """`samples` networks for each of the trained ones, run by run."""
        per_repeat = runs.size // job.repeats
        posterior = self._explore(runs, job.trainer, job.seeds("swag", per_repeat))
        generators = [torch.Generator().manual_seed(s) for s in job.seeds("draw", per_repeat)]
        draws = runs.select([run for run in range(runs.size) for _ in range(self.samples)])
        _set_weights(draws, posterior.draw(self.samples, generators).flatten(0, 1))
        _refresh_batch_norm(draws, job.trainer.train)
        return draws

    def _explore(self, runs: Stack, trainer: Trainer, seeds: list[int]) -> "Posterior":
        trainer = _with_epochs(trainer, self.epochs)
        if self.lr == "auto":
            rates = _highest_safe_rates(runs, _with_epochs(trainer, 1), seeds, self.weight_decay)
        else:
            rates = torch.full((runs.size,), self.lr)
        posterior = Posterior(self.rank)
        try:
            for _ in trainer.epochs(runs, seeds, Sgd(runs, rates, self.weight_decay), "snapshots"):
                posterior.add(_weights(runs))
        except SettingError as diverged:
            raise SettingError("lr", diverged.problem) from None
        return posterior


class Posterior:
    """N(mean, (diagonal + D Dᵀ / (K - 1)) / 2) for each run, over all its weights at once.

    D's columns are the last K snapshots' deviations from the running mean.
    """

    def __init__(self, rank: int) -> None:
        self.count = 0
        self.mean = self.squares = torch.zeros(())
        self.deviations: deque[Tensor] = deque(maxlen=rank)

    def add(self, snapshot: Tensor) -> None:
        """Welford's update: E[w²] - E[w]² would cancel to noise. `snapshot` is (runs, weights)."""
        self.count += 1
        before = snapshot - self.mean
        self.mean = self.mean + before / self.count
        self.deviations.append(snapshot - self.mean)
        self.squares = self.squares + before * self.deviations[-1]

    def draw(self, samples: int, generators: list[torch.Generator]) -> Tensor:
        """(runs, samples, weights)."""
        if self.count < 2:
            raise UserError("SWAG needs at least two snapshots. Raise its `epochs`.")
        rank, size = len(self.deviations), self.mean.shape[1]
        noise = torch.stack([torch.randn(samples, rank + size, generator=g) for g in generators])
        shared, own = noise.to(self.mean).split([rank, size], -1)
        low_rank = shared @ torch.stack(list(self.deviations), 1) / math.sqrt(rank - 1)
        diagonal = own * (self.squares.clamp(min=0) / self.count).sqrt()[:, None]
        return self.mean[:, None] + (diagonal + low_rank) / math.sqrt(2)


def _with_epochs(trainer: Trainer, epochs: int) -> Trainer:
    changes = {"epochs": epochs, "clip": trainer.settings.clip or CLIP}
    return replace(trainer, settings=trainer.settings.model_copy(update=changes))


def _highest_safe_rates(runs: Stack, trainer: Trainer, seeds: list[int], decay: float) -> Tensor:
    """Tries falling rates on copies, for one epoch each, until every run has one."""

    def mean_loss(chosen: list[int], rate: float) -> Tensor:
        trial = runs.select(chosen)
        optimizer = Sgd(trial, torch.full((trial.size,), rate), decay)
        return next(trainer.passes(trial, [seeds[run] for run in chosen], optimizer, "rate"))

    rates, open_runs = torch.empty(runs.size), list(range(runs.size))
    limits = mean_loss(open_runs, 0.0) + TOLERATED_RISE
    for rate in RATES:
        rates[open_runs] = rate
        safe = (mean_loss(open_runs, rate) <= limits[open_runs]).tolist()
        open_runs = [run for run, done in zip(open_runs, safe, strict=True) if not done]
        if not open_runs:
            break
    return rates


def _weights(stack: Stack) -> Tensor:
    return torch.cat([p.detach().reshape(stack.size, -1) for p in stack.parameters()], 1)


def _set_weights(stack: Stack, flat: Tensor) -> None:
    weights = [p.detach() for p in stack.parameters()]
    for weight, values in zip(weights, flat.split([w[0].numel() for w in weights], 1), strict=True):
        weight.copy_(values.view_as(weight))


@torch.no_grad()
def _refresh_batch_norm(draws: Stack, train: Rows) -> None:
    """Statistics gathered under other weights do not describe a draw's activations."""
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [layer for layer in draws.eval().modules() if isinstance(layer, kinds)]
    if not norms:
        return
    # A fixed shuffle, because batches of sorted rows would understate the variance.
    order = torch.randperm(len(train.y), generator=torch.Generator().manual_seed(0))[:NORM_ROWS]
    for seen, (x, _) in enumerate(
        Rows(train.x[:, order], train.y[order]).in_order(draws.size, 256)
    ):
        for norm in norms:
            norm.train().momentum = 1 / (seen + 1)
        draws.each(x)
    draws.eval()
