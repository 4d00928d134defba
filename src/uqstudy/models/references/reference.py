"""What every reference method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.config.options import Options
from uqstudy.models.predictor import Costs
from uqstudy.models.references.residuals import COMPONENTS
from uqstudy.networks.inputs import InputSpec
from uqstudy.outputs.categorical import Categorical
from uqstudy.outputs.mixture import Mixture
from uqstudy.outputs.output import Output
from uqstudy.outputs.target import Target

Array = NDArray[Any]
Arrays = dict[str, Array]
Forward = Callable[[Array], Array]  # from rows (rows, inputs) to the output's params (rows, width)
ABSENT_LOGIT = -12.0  # of a class that no training row has


class Examples(NamedTuple):
    x: Array
    y: Array  # class codes, or standardised targets


@dataclass(frozen=True)
class Problem:
    """What one repeat of a reference method learns from."""

    train: Examples
    validation: Examples  # chooses its settings, as it chooses a network's epoch
    target: Target
    inputs: InputSpec
    seed: int
    queries: Callable[[], Array]  # all rows that evaluation will ask about


class Reference(Options, ABC):
    """A subclass's fields are its settings in `params.yaml`."""

    kind: str
    libraries: ClassVar[tuple[str, ...]] = (
        "sklearn.ensemble",
        "sklearn.linear_model",
        "sklearn.mixture",
    )

    def output(self, target: Target) -> Output:
        """Says what the values that `forward` returns mean."""
        return Categorical() if target.classes else Mixture(components=COMPONENTS)

    @abstractmethod
    def fit(self, problem: Problem) -> tuple[Arrays, Costs]:
        """Trains, and returns the model as plain arrays, which are saved as safetensors."""

    @abstractmethod
    def forward(self, arrays: Arrays, target: Target, inputs: InputSpec) -> Forward:
        """Returns the function that predicts with these arrays."""


def for_all_classes(values: Array, present: Array, classes: int, fill: float) -> Array:
    """Widens the last axis from the classes that are `present` in training to all of them."""
    widened = np.full((*values.shape[:-1], classes), fill)
    widened[..., present] = values
    return widened
