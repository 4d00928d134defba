"""Runs a method on training data, and returns a model for each repeat."""

import time

import torch
from torch import Tensor

from uqstudy.models.combining import combine_members
from uqstudy.models.network_model import Model
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Factory
from uqstudy.networks.stack import Stack
from uqstudy.training.augmentation import AugmentedImages
from uqstudy.training.batches import BatchSource
from uqstudy.training.context import FitContext, seeded
from uqstudy.training.executor import Executor, LocalExecutor
from uqstudy.training.history import History
from uqstudy.training.objective import Objective
from uqstudy.training.settings import Training

Data = tuple[Tensor, Tensor]


def fit_repeats(
    spec: ModelSpec,
    train: Data,
    validation: Data,
    training: Training,
    *,
    seed: int = 0,
    repeats: int = 1,
    executor: Executor | None = None,
    factory: Factory | None = None,
    base: TrainedMethod | None = None,
) -> TrainedMethod:
    """Trains all repeats of a method as one program.

    `base` is the base network, if that was already trained with the same settings. Methods that
    start from it then reuse it.
    """
    training.check_inputs(spec.inputs)
    start, executor, target = time.perf_counter(), executor or LocalExecutor(), spec.target
    train_rows, validation_rows = (
        BatchSource(
            _compact(x).to(executor.device)[None], target.standardise(y).to(executor.device)
        )
        for x, y in (train, validation)
    )
    if training.flip or training.shift:
        train_rows = AugmentedImages(train_rows.x, train_rows.y, training.flip, training.shift)
    objective = Objective(spec.output, train_rows, validation_rows, training, jitter=target.step)
    start_from = _restack(base) if base else None
    context = FitContext(spec.networks(factory), objective, seed, repeats, start_from, executor)
    with seeded(seed):
        models = [combine_members(spec, own, *validation) for own in spec.method.fit(context)]
    context.history.seconds += time.perf_counter() - start + executor.checkpoints.seconds_recovered
    return TrainedMethod(spec.method.kind, spec.output.kind, models, context.history)


def _compact(x: Tensor) -> Tensor:
    """Keeps images as bytes, and converts anything else to torch's default float type."""
    return (x if x.dtype == torch.uint8 else x.to(torch.get_default_dtype())).contiguous()


def _restack(base: TrainedMethod) -> tuple[Stack, History]:
    """Joins the base networks of all repeats into one stack."""
    members = (model.members for model in base.models if isinstance(model, Model))
    stacks = (own for own in members if isinstance(own, Stack))
    return Stack.of([stack.member(0) for stack in stacks]), base.history
