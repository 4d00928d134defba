"""A Gaussian fitted to the path of SGD around a trained network (Maddox et al. 2019)."""

import math
from functools import partial
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.core.methods.method import Members, Method
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.course import Course, Group
from uqstudy.core.training.job import Job, NewNetwork
from uqstudy.core.training.lesson import Lesson
from uqstudy.core.training.optimizers import Sgd
from uqstudy.core.training.rows import Rows
from uqstudy.errors import SettingError, UserError

RATES = [0.1 / 3**step for step in range(9)]
TOLERATED_RISE = 0.1  # at least, in the mean training loss over an epoch at a rate on trial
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
        posterior = self._explore(runs, job, job.seeds("swag", per_repeat))
        generators = [torch.Generator().manual_seed(s) for s in job.seeds("draw", per_repeat)]
        draws = runs.select([run for run in range(runs.size) for _ in range(self.samples)])
        _set_weights(draws, posterior.draw(self.epochs, self.samples, generators).flatten(0, 1))
        _refresh_batch_norm(draws, job.trainer.train)
        return draws

    def _explore(self, runs: Stack, job: Job, seeds: list[int]) -> "Posterior":
        if self.lr == "auto":
            rates = self._highest_safe_rates(runs, job, seeds)
        else:
            rates = torch.full((runs.size,), self.lr)
        try:
            return Posterior(
                *job.teach(self._walk("snapshots", self.epochs, job, runs, seeds, rates))
            )
        except SettingError as diverged:
            raise SettingError("lr", diverged.problem) from None

    def _highest_safe_rates(self, runs: Stack, job: Job, seeds: list[int]) -> Tensor:
        """Tries falling rates, for one epoch each, until every run has one."""

        def trial(chosen: list[int], rate: float) -> list[Tensor]:
            own, rates = [seeds[run] for run in chosen], torch.full((len(chosen),), rate)
            return job.try_out(self._walk("rate", 1, job, runs.select(chosen), own, rates))

        rates, open_runs = torch.empty(runs.size), list(range(runs.size))
        train, validation = (losses[:, 0] for losses in trial(open_runs, 0.0)[:2])
        # A run that fits its own rows better than others can spare that lead.
        limits = train + (validation - train).clamp(min=TOLERATED_RISE)
        for rate in RATES:
            rates[open_runs] = rate
            safe = (trial(open_runs, rate)[0][:, 0] <= limits[open_runs]).tolist()
            open_runs = [run for run, done in zip(open_runs, safe, strict=True) if not done]
            if not open_runs:
                break
        return rates

    def _walk(
        self, phase: str, epochs: int, job: Job, runs: Stack, seeds: list[int], rates: Tensor
    ) -> Lesson:
        trainer = job.trainer.changed(epochs=epochs, clip=job.trainer.settings.clip or CLIP)
        rank = min(self.rank, epochs)
        course = partial(Walk, rates=rates, decay=self.weight_decay, rank=rank)
        return Lesson(phase, course, trainer, runs, seeds, extra_copies=2 * rank)


class Walk(Course):
    """SGD at a constant rate for each run, with a snapshot after every epoch."""

    def __init__(self, group: Group, rates: Tensor, decay: float, rank: int) -> None:
        super().__init__(group, Sgd(group.stack, rates[list(group.members)], decay))
        self.posterior = Posterior.empty(_weights(group.stack), rank)

    @property
    def kept(self) -> list[Tensor]:
        return list(self.posterior)

    def changing(self) -> list[Tensor]:
        return [*super().changing(), *self.posterior]

    def end_epoch(self, epoch: int) -> Tensor:
        self.posterior.add(_weights(self.stack), epoch + 1)
        return self.trainer.score(self.stack)


class Posterior(NamedTuple):
    """N(mean, (diagonal + D Dᵀ / (K - 1)) / 2) for each run, over all its weights at once.

    D's columns are the last K snapshots' deviations from the running mean.
    """

    mean: Tensor  # (runs, weights)
    squares: Tensor
    deviations: Tensor  # (runs, rank, weights)

    @classmethod
    def empty(cls, like: Tensor, rank: int) -> "Posterior":
        deviations = like.new_zeros(len(like), rank, like.shape[1])
        return cls(torch.zeros_like(like), torch.zeros_like(like), deviations)

    def add(self, snapshot: Tensor, number: int) -> None:
        """Welford's update: E[w²] - E[w]² would cancel to noise. Snapshots count from 1."""
        before = snapshot - self.mean
        after = snapshot - self.mean.add_(before / number)
        self.deviations[:, (number - 1) % self.deviations.shape[1]] = after
        self.squares.add_(before * after)

    def draw(self, snapshots: int, samples: int, generators: list[torch.Generator]) -> Tensor:
        """(runs, samples, weights)."""
        if snapshots < 2:
            raise UserError("SWAG needs at least two snapshots. Raise its `epochs`.")
        deviations = self.deviations[:, :snapshots]
        _, rank, size = deviations.shape
        noise = torch.stack([torch.randn(samples, rank + size, generator=g) for g in generators])
        shared, own = noise.to(self.mean).split([rank, size], -1)
        own *= (self.squares.clamp(min=0) / snapshots).sqrt()[:, None]
        own += shared @ deviations / math.sqrt(rank - 1)
        return own.div_(math.sqrt(2)).add_(self.mean[:, None])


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
