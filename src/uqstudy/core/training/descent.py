"""Training from fresh weights, which leaves each member at the epoch that it keeps."""

import math

import torch
from torch import Tensor

from uqstudy.core.networks.stack import tensors
from uqstudy.core.training.course import Course, Group
from uqstudy.core.training.optimizers import OPTIMIZERS, per_member


class Descent(Course):
    def __init__(self, group: Group) -> None:
        stack, settings = group.stack, group.trainer.settings
        super().__init__(group, OPTIMIZERS[settings.optimizer](stack, settings))
        self.candidate = stack.select(range(stack.size)) if settings.average else stack
        self.latest, self.averaged = tensors(stack), tensors(self.candidate)
        keeps_best = settings.keep == "best"
        self.best = [t.clone() for t in self.latest] if keeps_best else self.averaged
        self.lowest = torch.full_like(self.validation[0], math.inf)

    @property
    def kept(self) -> list[Tensor]:
        return self.best

    def changing(self) -> list[Tensor]:
        averaged = self.averaged if self.trainer.settings.average else []
        best = self.best if self.trainer.settings.keep == "best" else []
        return [*super().changing(), self.lowest, *averaged, *best]

    def end_epoch(self, epoch: int) -> Tensor:
        settings = self.trainer.settings
        if settings.average:
            # The first epochs are far from the rest, so they are forgotten sooner.
            share = min(1, max(1 / (settings.average * settings.epochs), 3 / (epoch + 3)))
            for mean, now in zip(self.averaged, self.latest, strict=True):
                mean.copy_(mean.lerp(now, share) if now.is_floating_point() else now)
        loss = self.trainer.score(self.candidate)
        if settings.keep == "best":
            better = loss < self.lowest
            torch.minimum(loss, self.lowest, out=self.lowest)
            for best, now in zip(self.best, self.averaged, strict=True):
                torch.where(per_member(better, now), now, best, out=best)
        return loss
