"""Ordinary training from fresh weights, which keeps each member's best or last epoch."""

import math

import torch
from torch import Tensor

from uqstudy.networks.stack import tensors
from uqstudy.training.loop import MemberGroup, TrainingLoop
from uqstudy.training.optimizers import OPTIMIZERS, per_member


class StandardLoop(TrainingLoop):
    """With `training.average`, it validates and keeps a running mean of the weights."""

    def __init__(self, group: MemberGroup) -> None:
        stack, settings = group.stack, group.objective.settings
        super().__init__(group, OPTIMIZERS[settings.optimizer](stack, settings))
        self.candidate = stack.select(range(stack.size)) if settings.average else stack
        self.latest, self.averaged = tensors(stack), tensors(self.candidate)
        keeps_best = settings.keep == "best"
        self.best = [t.clone() for t in self.latest] if keeps_best else self.averaged
        self.lowest = torch.full_like(self.validation[0], math.inf)

    @property
    def kept(self) -> list[Tensor]:
        return self.best

    def mutable_tensors(self) -> list[Tensor]:
        averaged = self.averaged if self.objective.settings.average else []
        best = self.best if self.objective.settings.keep == "best" else []
        return [*super().mutable_tensors(), self.lowest, *averaged, *best]

    def end_epoch(self, epoch: int) -> Tensor:
        settings = self.objective.settings
        if settings.average:
            # Early weights are far from the final ones, so the mean forgets them faster.
            share = min(1, max(1 / (settings.average * settings.epochs), 3 / (epoch + 3)))
            for mean, now in zip(self.averaged, self.latest, strict=True):
                mean.copy_(mean.lerp(now, share) if now.is_floating_point() else now)
        loss = self.objective.validation_loss(self.candidate)
        if settings.keep == "best":
            better = loss < self.lowest
            torch.minimum(loss, self.lowest, out=self.lowest)
            for best, now in zip(self.best, self.averaged, strict=True):
                torch.where(per_member(better, now), now, best, out=best)
        return loss
