"""`uqstudy.fit`: trains any method on the caller's own network and tensors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.config.options import Options, parse
from uqstudy.errors import UserError
from uqstudy.methods import AnyMethod
from uqstudy.models.fitting import Data, fit_repeats
from uqstudy.models.network_model import Model
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Factory, check_factory
from uqstudy.networks.inputs import InputSpec
from uqstudy.outputs import AnyOutput, output_for
from uqstudy.outputs.target import Target, Task
from uqstudy.training.context import seeded
from uqstudy.training.executor import LocalExecutor, choose_device
from uqstudy.training.settings import Training

Array = Tensor | ArrayLike
Examples = tuple[Array, Array] | Iterable[Sequence[Tensor]]
VALIDATION_SHARE = 0.1


class _Choices(Options):
    method: AnyMethod
    output: AnyOutput | None
    training: Training


def fit(
    network: Factory,
    data: Examples,
    *,
    method: str | Mapping[str, Any] = "full_ensemble",
    output: str | Mapping[str, Any] = "auto",
    training: Mapping[str, Any] | None = None,
    validation: Examples | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Model:
    """Fits a method, and returns a model on the CPU.

    `network(outputs)` returns a fresh module with that many outputs. `data` is a pair `(x, y)`,
    or a `DataLoader` of such pairs, which is read once. With `output="auto"`, integer targets
    are classes and floats are real. `method`, `output` and `training` take what `params.yaml`
    does. Without `validation`, a tenth of the rows is held out for it.
    """
    blocks = {
        "method": method,
        "output": None if output == "auto" else output,
        "training": training,
    }
    chosen = parse(
        _Choices, {k: dict(v) if isinstance(v, Mapping) else v for k, v in blocks.items()}
    )
    train = _collect(data, "data")
    if validation is None:
        train, held_out = _hold_out(train, seed)
    else:
        held_out = _collect(validation, "validation")
    x, y = train
    task: Task = "regression" if y.is_floating_point() else "classification"
    task = chosen.output.task if chosen.output else task
    spec = ModelSpec(
        method=chosen.method,
        output=output_for(task, chosen.output),
        target=Target.of_values(y) if task == "regression" else _classes(y, held_out[1]),
        inputs=InputSpec(shape=list(x.shape[1:])),
    )
    with seeded(0):
        check_factory(network, spec.inputs, spec.output.width(spec.target))
    spec.untrained(network)
    executor = LocalExecutor(choose_device(device))
    trained = fit_repeats(
        spec, train, held_out, chosen.training, seed=seed, executor=executor, factory=network
    )
    (model,) = trained.models
    assert isinstance(model, Model)
    return model


def _collect(examples: Examples, name: str) -> Data:
    """Reads all batches into one pair of CPU tensors, and checks their shapes and values."""
    batches: Any = [examples] if isinstance(examples, tuple) else examples
    try:
        x, y = (
            torch.cat([torch.as_tensor(part).detach().cpu() for part in parts])
            for parts in zip(*batches, strict=True)
        )
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{name} should be (x, y) in numbers, or a DataLoader of such.") from None
    if x.ndim < 2 or y.numel() != len(x) or len(x) < 3:
        raise UserError(
            f"{name} needs x as (rows, features...) and y as (rows,), with at least 3 rows. "
            f"They are {tuple(x.shape)} and {tuple(y.shape)}."
        )
    broken = ~(x.flatten(1).isfinite().all(1) & y.flatten().isfinite())
    if broken.any():
        row = int(broken.nonzero()[0])
        raise UserError(f"{name} has NaN or infinity in row {row}. Fill it in or drop the row.")
    return x, y.flatten()


def _hold_out(data: Data, seed: int) -> tuple[Data, Data]:
    """Splits off a random tenth of the rows for validation."""
    x, y = data
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    held, kept = order.tensor_split([max(1, round(VALIDATION_SHARE * len(y)))])
    return (x[kept], y[kept]), (x[held], y[held])


def _classes(*labels: Tensor) -> Target:
    y = torch.cat(labels)
    if (y != y.long()).any() or y.min() < 0 or y.min() == y.max():
        raise UserError(
            "Classes must be numbered 0, 1, 2, ..., and at least two must occur. "
            "For a real target, pass floats or choose an output such as 'gaussian'."
        )
    return Target(classes=int(y.max()) + 1)
