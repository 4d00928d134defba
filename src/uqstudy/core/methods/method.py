"""What every method provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from uqstudy.core.training.job import Job, NewNetwork
from uqstudy.options import Options

Members = Annotated[int, Field(ge=1, le=1000), "members"]


class Method(Options, ABC):
    """Says where members come from.

    Members are one module from (rows, features...) to (members, rows, outputs).
    """

    kind: str
    combine: Literal["equal", "softmax"] = Field(
        "equal", description="member weights: equal, or softmax to learn them"
    )
    shares_weights: ClassVar[bool] = False  # whether all members together are one network

    @property
    def counts(self) -> dict[str, int]:
        """The settings of type `Members`."""
        fields = type(self).model_fields.items()
        return {name: getattr(self, name) for name, field in fields if "members" in field.metadata}

    @property
    def size(self) -> int:
        return math.prod(self.counts.values())

    def caches(self, activations: float) -> dict[str, float]:
        """What it keeps of these bytes of activations, by the setting that limits it."""
        return {}

    @abstractmethod
    def fit(self, job: Job) -> Sequence[nn.Module]:
        """The trained members of each repeat."""

    @abstractmethod
    def untrained(self, new_network: NewNetwork, row: Tensor) -> nn.Module:
        """Members that saved weights can be loaded into. `row` is an input (1, features...).

        Raises `SettingError` if the method cannot use this network.
        """
