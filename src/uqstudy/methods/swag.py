"""SWAG: a Gaussian over the weights that SGD visits after training (Maddox et al. 2019)."""

import math
from functools import partial
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.errors import Diverged, UserError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.copying import weight_bytes
from uqstudy.networks.stack import Stack
from uqstudy.training.batches import BatchSource
from uqstudy.training.context import FitContext
from uqstudy.training.loop import MemberGroup, TrainingLoop
from uqstudy.training.objective import Objective
from uqstudy.training.optimizers import Sgd
from uqstudy.training.task import TaskResult, TrainingTask

RATES = [0.1 / 3**step for step in range(9)]
TOLERATED_RISE = 0.1  # in the training loss, that a rate may cause even without overfitting
NORM_ROWS = 4096  # from which each draw's batch-norm statistics are computed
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

    def fit(self, context: FitContext) -> list[Stack]:
        return self.draw_around(context.trained_base(), context).split(self.samples)

    def bytes_for(self, network: nn.Module) -> int:
        """Estimates the memory of the draws, their noise, the snapshots and the optimizer."""
        trainable = sum(p.nbytes for p in network.parameters() if p.requires_grad)
        copies = 3 * self.size + 2 * min(self.rank, self.epochs) + 10
        return self.size * weight_bytes(network) + copies * trainable

    def draw_around(self, runs: Stack, context: FitContext) -> Stack:
        """Fits a posterior around each network in `runs`, and draws `samples` from each."""
        per_repeat = runs.size // context.repeats
        context.objective.fit_constants(runs)
        posterior = self._fit_posterior(runs, context, context.seeds("swag", per_repeat))
        generators = [torch.Generator().manual_seed(s) for s in context.seeds("draw", per_repeat)]
        draws = runs.select([run for run in range(runs.size) for _ in range(self.samples)])
        _set_weights(draws, posterior.draw(self.epochs, self.samples, generators).flatten(0, 1))
        _refresh_batch_norm(draws, context.objective.train)
        return draws

    def _fit_posterior(self, runs: Stack, context: FitContext, seeds: list[int]) -> "SwagPosterior":
        if self.lr == "auto":
            rates = self._highest_safe_rates(runs, context, seeds)
            context.history.tuned["method.lr"] = float(f"{rates.median():.3g}")
        else:
            rates = torch.full((runs.size,), self.lr)
        task = self._sgd_task("snapshots", self.epochs, context.objective, runs, seeds, rates)
        result = context.executor.run(task)
        try:
            context.log(task, result)
        except Diverged as diverged:
            raise Diverged("lr", diverged.problem) from None
        return SwagPosterior(*result.kept)

    def _highest_safe_rates(self, runs: Stack, context: FitContext, seeds: list[int]) -> Tensor:
        """Returns, for each run, the highest rate that keeps its training loss low.

        It tries each of `RATES` for one epoch, from the highest down.
        """

        def trial(chosen: list[int], rate: float) -> TaskResult:
            own, rates = [seeds[run] for run in chosen], torch.full((len(chosen),), rate)
            sources = [run * context.objective.train.sources // runs.size for run in chosen]
            objective = context.objective.of_sources(sources, context.executor.device)
            task = self._sgd_task("rate", 1, objective, runs.select(chosen), own, rates)
            context.history.flops += task.flops
            return context.executor.run(task)

        rates, open_runs = torch.empty(runs.size), list(range(runs.size))
        start = trial(open_runs, 0.0)
        train, validation = start.train_loss[:, 0], start.validation_loss[:, 0]
        # The training loss may rise by up to the generalisation gap.
        limits = train + (validation - train).clamp(min=TOLERATED_RISE)
        for rate in RATES:
            rates[open_runs] = rate
            safe = (trial(open_runs, rate).train_loss[:, 0] <= limits[open_runs]).tolist()
            open_runs = [run for run, done in zip(open_runs, safe, strict=True) if not done]
            if not open_runs:
                break
        return rates

    def _sgd_task(
        self,
        phase: str,
        epochs: int,
        objective: Objective,
        runs: Stack,
        seeds: list[int],
        rates: Tensor,
    ) -> TrainingTask:
        objective = objective.with_settings(epochs=epochs, clip=objective.settings.clip or CLIP)
        rank = min(self.rank, epochs)
        loop = partial(SwagLoop, rates=rates, decay=self.weight_decay, rank=rank)
        return TrainingTask(phase, loop, objective, runs, seeds, extra_copies=2 * rank)


class SwagLoop(TrainingLoop):
    """SGD at a constant rate for each run, with a snapshot after every epoch."""

    def __init__(self, group: MemberGroup, rates: Tensor, decay: float, rank: int) -> None:
        super().__init__(group, Sgd(group.stack, rates[list(group.members)], decay))
        self.posterior = SwagPosterior.empty(_weights(group.stack), rank)

    @property
    def kept(self) -> list[Tensor]:
        return list(self.posterior)

    def mutable_tensors(self) -> list[Tensor]:
        return [*super().mutable_tensors(), *self.posterior]

    def end_epoch(self, epoch: int) -> Tensor:
        self.posterior.add(_weights(self.stack), epoch + 1)
        return self.objective.validation_loss(self.stack)


class SwagPosterior(NamedTuple):
    """N(mean, (diagonal + D Dᵀ / (K - 1)) / 2) for each run, over all its weights at once.

    D's columns are the last K snapshots' deviations from the running mean.
    """

    mean: Tensor  # (runs, weights)
    squares: Tensor
    deviations: Tensor  # (runs, rank, weights)

    @classmethod
    def empty(cls, like: Tensor, rank: int) -> "SwagPosterior":
        deviations = like.new_zeros(len(like), rank, like.shape[1])
        return cls(torch.zeros_like(like), torch.zeros_like(like), deviations)

    def add(self, snapshot: Tensor, number: int) -> None:
        """Adds the `number`th snapshot (runs, weights), counting from 1.

        It uses Welford's update, because E[w²] - E[w]² would lose all its digits to cancellation.
        """
        before = snapshot - self.mean
        after = snapshot - self.mean.add_(before / number)
        self.deviations[:, (number - 1) % self.deviations.shape[1]] = after
        self.squares.add_(before * after)

    def draw(self, snapshots: int, samples: int, generators: list[torch.Generator]) -> Tensor:
        """Samples weights (runs, samples, weights), given how many snapshots were added."""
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
    """Flattens the parameters that train to (members, weights)."""
    return torch.cat([own.reshape(stack.size, -1) for own in _trainable(stack)], 1)


def _trainable(stack: Stack) -> list[Tensor]:
    return [p.detach() for p in stack.parameters() if p.requires_grad]


def _set_weights(stack: Stack, flat: Tensor) -> None:
    weights = _trainable(stack)
    for weight, values in zip(weights, flat.split([w[0].numel() for w in weights], 1), strict=True):
        weight.copy_(values.view_as(weight))


@torch.no_grad()
def _refresh_batch_norm(draws: Stack, train: BatchSource) -> None:
    """Recomputes each draw's batch-norm statistics, which its new weights outdate."""
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [layer for layer in draws.eval().modules() if isinstance(layer, kinds)]
    if not norms:
        return
    # A fixed shuffle, because batches of sorted rows would understate the variance.
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))[:NORM_ROWS]
    for seen, (x, _) in enumerate(train.take(order).in_order(draws.size, 256)):
        for norm in norms:
            norm.train().momentum = 1 / (seen + 1)
        draws.forward_per_member(x)
    draws.eval()


class MultiSwag(Swag):
    """Independent SWAG runs, which can see several modes (Wilson and Izmailov 2020)."""

    kind: str = "multi_swag"
    members: Members = Field(5, description="independent runs")
    samples: Members = Field(6, description="networks drawn from each run")

    def fit(self, context: FitContext) -> list[Stack]:
        draws = self.draw_around(context.train_like_base(self.members), context)
        # Interleave the runs, so that the first few members already come from all of them.
        order = sorted(range(self.members * self.samples), key=lambda draw: draw % self.samples)
        return [repeat.select(order) for repeat in draws.split(len(order))]
