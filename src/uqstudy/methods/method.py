"""What every method provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from uqstudy.config.options import Options
from uqstudy.training.context import FitContext, NetworkBuilder

Members = Annotated[int, Field(ge=1, le=1000), "members"]


class Method(Options, ABC):
    """Says where members come from. A subclass's fields are its settings in `params.yaml`.

    "Members" are one `nn.Module` that maps (rows, features...) to (members, rows, outputs).
    """

    kind: str
    combine: Literal["equal", "softmax"] = Field(
        "equal", description="member weights: equal, or softmax to learn them"
    )
    shares_weights: ClassVar[bool] = False  # whether all members together are one network

    @property
    def counts(self) -> dict[str, int]:
        """The settings of type `Members`, such as `{"members": 5, "samples": 6}`."""
        fields = type(self).model_fields.items()
        return {name: getattr(self, name) for name, field in fields if "members" in field.metadata}

    @property
    def size(self) -> int:
        """The number of members at prediction."""
        return math.prod(self.counts.values())

    def caches(self, activations: float) -> dict[str, float]:
        """Returns the bytes that training caches, by the name of the setting that limits them.

        `activations` is the size of the whole network's activations for all training rows.
        """
        return {}

    @abstractmethod
    def fit(self, context: FitContext) -> Sequence[nn.Module]:
        """Trains, and returns the members of each repeat."""

    @abstractmethod
    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> nn.Module:
        """Builds members of the right shape, for saved weights to be loaded into.

        `row` is an example input (1, features...). Raises `SettingError` if the method cannot use
        this network.
        """
