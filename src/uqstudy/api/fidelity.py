"""Checks that a trained module is fed and read as in its training, and keeps its skill."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from uqstudy.errors import SettingError
from uqstudy.models.network_model import Model, member_params
from uqstudy.networks.adapters import SideBySide
from uqstudy.networks.custom import KEY, Factory, build_with
from uqstudy.networks.inputs import InputSpec
from uqstudy.tasks.intervals import margin
from uqstudy.tasks.statistics import Values
from uqstudy.training.batches import Batch

ROWS_COMPARED = 512  # enough to show a loss of five points of accuracy
# Errors are worse if they are clearly higher, and by this much: in the share of wrong classes, or
# as a multiple of the mean absolute error. A posterior's draws may cost a little accuracy.
WORSE_SHARE = 0.05
WORSE_RATIO = 1.25
MAX_STANDARDISED_ERROR = 3  # guessing the mean would give 1
# What a target is often turned into for training, and the way back from an output.
TRANSFORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "the logarithm of y": lambda output, y: output.exp(),
    "log(1 + y)": lambda output, y: output.expm1(),
    "the base-10 logarithm of y": lambda output, y: 10**output,
    "the square root of y": lambda output, y: output.square(),
    "a standardised y": lambda output, y: y.mean() + y.std() * output,
    "y scaled from 0 to 1": lambda output, y: y.min() + (y.max() - y.min()) * output,
}


class ModuleAnswers:
    """The answers of the modules themselves, on some of the validation rows."""

    def __init__(self, factories: Sequence[Factory], inputs: InputSpec, rows: Batch) -> None:
        self.inputs = inputs
        self.x, y = (part[:: 1 + len(part) // ROWS_COMPARED] for part in rows)
        self.y = y.double()
        networks = [build_with(factory, inputs, 1) for factory in factories]
        modules = (
            SideBySide([net]).to("cpu", torch.get_default_dtype()).eval() for net in networks
        )
        outputs = (member_params(module, inputs.cast(self.x))[0] for module in modules)
        self.outputs = [output.reshape(len(y), -1).double() for output in outputs]

    def errors(self, classes: bool) -> Values:
        """For each row: the share of the modules that are wrong, or their mean absolute error."""
        by_module = (_errors(output, self.y, classes) for output in self.outputs)
        return np.mean(list(by_module), 0)

    def check_units(self, spreads: Sequence[float]) -> None:
        """Refuses a regressor that was trained on another scale of y, which has these sds."""
        for output in self.outputs:
            for place, y in enumerate(self.y.reshape(len(self.y), -1).T):
                _check_units(output[~y.isnan(), place], y[~y.isnan()], spreads[place])

    def check_kept(self, model: Model) -> None:
        """Refuses a wrapped model that is clearly worse than the modules."""
        predictive = model.predict_encoded(self.x)
        classes = not model.spec.target.kind.has_density
        errors = _errors(predictive.mean.reshape(len(self.y), -1), self.y, classes)
        if not is_worse(errors, before := self.errors(classes), classes):
            return
        change = f"its mean error from {before.mean():.3g} to {errors.mean():.3g}"
        if classes:
            change = f"its accuracy from {1 - before.mean():.3f} to {1 - errors.mean():.3f}"
        remedy = "Choose another method, or a lower rate for this one."
        if classes and all(map(_are_probabilities, self.outputs)):
            remedy = "The module gives probabilities, and should give logits."
        raise SettingError(KEY, f"{model.spec.method.kind} would take {change}. {remedy}")


def _check_units(means: Tensor, y: Tensor, spread: float) -> None:
    advice = "Give y in the units that the module was trained on."
    errors_by_transform = {
        name: (undo(means, y) - y).abs().numpy() for name, undo in TRANSFORMS.items()
    }
    likeliest = min(
        errors_by_transform,
        key=lambda name: np.nan_to_num(errors_by_transform[name].mean(), nan=np.inf),
    )
    error = float((means - y).square().mean().sqrt()) / spread
    if is_worse((means - y).abs().numpy(), errors_by_transform[likeliest], classes=False):
        raise SettingError(KEY, f"its outputs do not fit y, and look like {likeliest}. {advice}")
    if error > MAX_STANDARDISED_ERROR:
        problem = f"their RMSE is {error:.3g} times the standard deviation of y."
        raise SettingError(KEY, f"its outputs do not fit y: {problem} {advice}")


def is_worse(errors: Values, other_errors: Values, classes: bool) -> bool:
    """Whether these errors on some rows are clearly and materially above the others."""
    if not np.isfinite(other_errors).all():
        return False
    least_gap = WORSE_SHARE if classes else (WORSE_RATIO - 1) * other_errors.mean()
    gaps = np.nan_to_num(errors - other_errors, nan=1e30, posinf=1e30)
    return bool(gaps.mean() > max(least_gap, margin(gaps) or 0.0))


def _errors(output: Tensor, y: Tensor, classes: bool) -> Values:
    if y.ndim == 2:
        threshold = 0.5 if _are_probabilities(output) else 0
        spreads = (y - y.nanmean(0)).square().nanmean(0).sqrt()
        by_target = ((output > threshold).double() - y if classes else (output - y) / spreads).abs()
        return by_target.nanmean(1).nan_to_num().numpy()
    if not classes:
        return (output[:, 0] - y).abs().numpy()
    decided = output.argmax(1)
    if output.shape[1] == 1:
        decided = output[:, 0] > (0.5 if _are_probabilities(output) else 0)
    return (decided != y).double().numpy()


def _are_probabilities(output: Tensor) -> bool:
    return bool(output.min() >= 0 and output.max() <= 1)
