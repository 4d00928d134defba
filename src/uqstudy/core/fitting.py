"""Runs a method on data, and turns its members into models."""

import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from uqstudy.core.design import Design
from uqstudy.core.model import Model, numbers_of
from uqstudy.core.networks.custom import Factory
from uqstudy.core.networks.stack import Stack
from uqstudy.core.training.augmentation import AugmentedImages
from uqstudy.core.training.job import Job, seeded
from uqstudy.core.training.record import Record
from uqstudy.core.training.rows import Rows
from uqstudy.core.training.settings import Training
from uqstudy.core.training.site import Site
from uqstudy.core.training.trainer import Trainer

Data = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Fitted:
    models: list[Model]  # one for each repeat
    record: Record


def fit_repeats(
    design: Design,
    train: Data,
    validation: Data,
    training: Training,
    *,
    seed: int = 0,
    repeats: int = 1,
    site: Site | None = None,
    factory: Factory | None = None,
    base: Fitted | None = None,
) -> Fitted:
    """Trains all repeats at once. `base` is the base network, if trained with these settings."""
    training.suit(design.inputs)
    start, site, target = time.perf_counter(), site or Site(), design.target
    train_rows, validation_rows = (
        Rows(_compact(x).to(site.device)[None], target.standardise(y).to(site.device))
        for x, y in (train, validation)
    )
    if training.flip or training.shift:
        train_rows = AugmentedImages(train_rows.x, train_rows.y, training.flip, training.shift)
    trainer = Trainer(design.output, train_rows, validation_rows, training, jitter=target.step)
    start_from = _restack(base) if base else None
    job = Job(design.networks(factory), trainer, seed, repeats, start_from, site)
    with seeded(seed):
        models = [_finish(design, members, validation) for members in design.method.fit(job)]
    job.record.seconds += time.perf_counter() - start + site.checkpoints.seconds_recovered
    return Fitted(models, job.record)


def _compact(x: Tensor) -> Tensor:
    return (x if x.dtype == torch.uint8 else x.to(torch.get_default_dtype())).contiguous()


def _restack(base: Fitted) -> tuple[Stack, Record]:
    stacks = (model.members for model in base.models if isinstance(model.members, Stack))
    return Stack.of([stack.member(0) for stack in stacks]), base.record


def _finish(design: Design, members: nn.Module, validation: Data) -> Model:
    x, y = validation
    members = members.cpu().eval()
    design.output.finish(members, lambda: numbers_of(members, x), design.target.standardise(y))
    count = len(numbers_of(members, x[:1]))
    model = Model(design, members, torch.full((count,), 1 / count, dtype=torch.float64))
    if design.method.combine == "softmax":
        return replace(model, weights=mixture_weights(model.predict(x).member_log_prob(y)))
    return model


def mixture_weights(log_probs: Tensor) -> Tensor:
    """The softmax under which members' `log_probs` (members, rows) mix best, found by EM."""
    logits = log_probs.new_zeros(len(log_probs))
    for _ in range(500):
        shares = (log_probs + logits[:, None]).softmax(0).mean(1)
        logits = shares.clamp(min=1e-12).log()
    return logits.softmax(0)
