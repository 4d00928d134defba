"""`uqstudy.fit` trains a method from the start, and `uqstudy.wrap` from a trained module."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from uqstudy.api.examples import Examples, SplitExamples, classes_of, read_rows
from uqstudy.distributions.outputs import AnyOutput, output_for
from uqstudy.distributions.outputs.count import Count
from uqstudy.distributions.outputs.gaussian import Point
from uqstudy.distributions.target import Target
from uqstudy.errors import SettingError, UserError
from uqstudy.methods import BUILT_IN, AnyMethod
from uqstudy.methods.method import Method
from uqstudy.models.fitting import fit_repeats
from uqstudy.models.network_model import Model, ModelSpec
from uqstudy.networks.custom import (
    KEY,
    Factory,
    build_with,
    check_factory,
    copies_of,
    reinitialised,
    run_user_network,
    takes_tokens,
)
from uqstudy.networks.inputs import InputSpec, network_input
from uqstudy.options import Options, parse
from uqstudy.training.executor import LocalExecutor, choose_device
from uqstudy.training.loaders import all_seeded
from uqstudy.training.objective import Loss
from uqstudy.training.optimizers import Training

Choice = str | Mapping[str, Any]
WRAPPING = ("laplace", "sub_ensemble", "swag", "mc_dropout", "base")
MAX_STANDARDISED_ERROR = 3


class _Choices(Options):
    method: AnyMethod
    output: AnyOutput | None
    training: Training


def fit(
    network: Factory,
    data: Examples,
    *,
    method: Choice | Method = "full_ensemble",
    output: Choice = "auto",
    training: Mapping[str, Any] | None = None,
    validation: Examples | None = None,
    loss: Loss | None = None,
    head: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Model:
    """Fits a method, and returns a model on the CPU. `docs/python.md` explains the arguments.

    `network(outputs)` returns a fresh module with that many outputs. `data` is a pair `(x, y)`,
    or a `DataLoader` of such pairs. With `output="auto"`, integer targets are classes and floats
    are real. `method`, `output` and `training` take what `params.yaml` does.
    """
    chosen = _choices(method, output, training, head)
    with all_seeded(seed):
        rows = _read(data, validation, seed, chosen.training)
        real = (
            chosen.output.task != "classification" if chosen.output else rows.y.is_floating_point()
        )
        of_numbers = Target.of_counts if isinstance(chosen.output, Count) else Target.of_values
        target = of_numbers(rows.y) if real else classes_of(rows, chosen.output is None)
        form = output_for(target.task, chosen.output or (Point() if real and loss else None))
        if real and loss and not isinstance(form, Point):
            raise SettingError("loss", "trains only a mean, so it needs output='point'.")
        inputs = _inputs(network, rows, form.width(target))
        spec = ModelSpec(method=chosen.method, output=form, target=target, inputs=inputs)
        return _train(spec, rows, chosen.training, seed, device, loss, network)


def wrap(
    module: nn.Module,
    data: Examples,
    *,
    method: Choice | Method = "laplace",
    head: str | None = None,
    training: Mapping[str, Any] | None = None,
    validation: Examples | None = None,
    loss: Loss | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Model:
    """Adds uncertainty to a trained module, which stays unchanged. Returns a model on the CPU.

    The module gives logits, or one value for each row in the target's units. `data` is what it was
    trained on, and `validation` is rows that it has not seen, which a regressor requires. The other
    arguments are as in `fit`.
    """
    chosen = _choices(method, "auto", training, head)
    if not isinstance(module, nn.Module):
        raise UserError("wrap takes a trained nn.Module. For a factory, use uqstudy.fit.")
    if chosen.method.kind in BUILT_IN - set(WRAPPING):
        problem = f"{chosen.method.kind} trains from the start, so use uqstudy.fit for it."
        raise SettingError("method", f"{problem} wrap takes {', '.join(WRAPPING)}.")
    trained = copies_of(module)
    try:
        with all_seeded(seed):
            rows = _read(data, validation, seed, chosen.training)
            inputs = _inputs(trained, rows, 1)
            x = network_input(inputs.cast(rows.validation[0][:1]))
            result = run_user_network(build_with(trained, inputs, 1), x.expand(2, *inputs.shape))
            target = _target_of_outputs(result, rows)
            form = output_for(target.task, None if target.classes else Point())
            spec = ModelSpec(
                method=chosen.method, output=form, target=target, inputs=inputs, pretrained=True
            )
            if not target.classes:
                _check_units(spec.networks(trained, fresh=False)(), spec, rows)
                if validation is None:
                    raise UserError(
                        "wrap fits a regressor's noise on rows that the module has not seen. Pass "
                        "some as validation=(x, y)."
                    )
            fresh = reinitialised(trained)
            return _train(spec, rows, chosen.training, seed, device, loss, fresh, trained)
    except SettingError as error:
        raise (SettingError("module", error.problem) if error.key == KEY else error) from None


def _choices(method: Choice | Method, output: Choice, training: Any, head: str | None) -> _Choices:
    blocks = {
        "method": method,
        "output": None if output == "auto" else output,
        "training": training,
    }
    chosen = parse(
        _Choices, {k: dict(v) if isinstance(v, Mapping) else v for k, v in blocks.items()}
    )
    if head is None:
        return chosen
    if "head" not in type(chosen.method).model_fields:
        raise SettingError("head", f"is for sub_ensemble, and the method is {chosen.method.kind}.")
    return chosen.model_copy(update={"method": chosen.method.model_copy(update={"head": head})})


def _read(
    data: Examples, validation: Examples | None, seed: int, training: Training
) -> SplitExamples:
    """Our own flips and shifts work on images in memory."""
    return read_rows(data, validation, seed, read_once=training.flip or training.shift > 0)


def _inputs(factory: Factory, rows: SplitExamples, outputs: int) -> InputSpec:
    x = rows.validation[0]
    if isinstance(rows.train, tuple) and rows.train[0].shape[1:] != x.shape[1:]:
        raise UserError("The rows of data and of validation should have the same shape.")
    return InputSpec(shape=list(x.shape[1:]), tokens=takes_tokens(factory, x, outputs))


def _target_of_outputs(result: Any, rows: SplitExamples) -> Target:
    """Several outputs are logits. One is a real value, or a logit if the targets are 0 and 1."""
    if not isinstance(result, Tensor) or result.ndim not in (1, 2) or len(result) != 2:
        shape = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise SettingError(KEY, f"2 rows should give (2,) or (2, outputs). It gives {shape}.")
    width, y = result[0].numel(), rows.y
    if width == 1:
        return Target(classes=2) if set(y.unique().tolist()) == {0, 1} else Target.of_values(y)
    if (y != y.long()).any() or y.min() < 0 or y.max() >= width:
        raise SettingError(
            KEY,
            f"its {width} outputs are read as the logits of classes 0 to {width - 1}, but y runs "
            f"from {y.min():g} to {y.max():g}. For a real target it should give one output.",
        )
    return Target(classes=width)


def _train(
    spec: ModelSpec,
    rows: SplitExamples,
    training: Training,
    seed: int,
    device: str,
    loss: Loss | None,
    factory: Factory,
    pretrained: Factory | None = None,
) -> Model:
    width = spec.output.width(spec.target)
    check_factory(pretrained or factory, spec.inputs, width, spec.pretrained)
    spec.untrained(factory)
    for note in spec.notes(factory):
        warnings.warn(note, stacklevel=3)
    executor = LocalExecutor(choose_device(device))
    (model,) = fit_repeats(
        spec,
        rows.train,
        rows.validation,
        training,
        seed=seed,
        executor=executor,
        factory=factory,
        pretrained=pretrained,
        loss=deepcopy(loss).to(executor.device) if isinstance(loss, nn.Module) else loss,
    ).models
    assert isinstance(model, Model)
    return model


def _check_units(network: nn.Module, spec: ModelSpec, rows: SplitExamples) -> None:
    """Catches a module that was trained on a standardised or a logged target."""
    x, y = (part[:256] for part in rows.validation)
    means = run_user_network(network, network_input(spec.inputs.cast(x)))[:, 0]
    error = float((means - spec.target.standardise(y)).square().mean().sqrt())
    if error > MAX_STANDARDISED_ERROR:
        raise SettingError(
            KEY,
            f"its outputs do not fit y: their RMSE is {error:.3g} times the standard deviation of "
            "y. Give y in the units that the module was trained on.",
        )
