"""All the settings that decide one method's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from uqstudy.core.design import Design
from uqstudy.core.fitting import Fitted, fit_repeats
from uqstudy.core.methods import AnyMethod
from uqstudy.core.networks.mlp import Inputs, Mlp
from uqstudy.core.outputs import AnyOutput, output_for
from uqstudy.core.target import Target
from uqstudy.core.training.settings import Training
from uqstudy.data.prepared import Prepared
from uqstudy.errors import SettingError
from uqstudy.keys import BASE
from uqstudy.options import Options


class Recipe(Options):
    method: AnyMethod
    output: AnyOutput | None  # None: the task's default
    network: Mlp
    training: Training
    seed: int
    repeats: int

    def design(self, target: Target, inputs: Inputs) -> Design:
        return Design(
            method=self.method,
            output=output_for(target.task, self.output),
            target=target,
            inputs=inputs,
            network=self.network,
        )

    def fit(self, data: Prepared, device: str = "cpu", base: Fitted | None = None) -> Fitted:
        train, validation = (
            (torch.from_numpy(part.x), torch.from_numpy(part.y))
            for part in (data.parts["train"], data.parts["validation"])
        )
        classes = data.schema.classes
        target = Target(classes=len(classes)) if classes else Target.of_values(train[1])
        inputs = Inputs(shape=list(train[0].shape[1:]), categories=data.schema.category_sizes)
        return fit_repeats(
            self.design(target, inputs),
            train,
            validation,
            self.training,
            seed=self.seed,
            repeats=self.repeats,
            device=device,
            base=base,
        )

    def starts_from(self, base: "Recipe") -> bool:
        """Whether the trained base is the network that this recipe would train first."""
        return self.model_dump(exclude={"method"}) == base.model_dump(exclude={"method"})


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """Turns the name of a recipe's bad setting into its key in `params.yaml`."""
    try:
        yield
    except SettingError as error:
        if key != BASE:
            raise error.within(f"methods.{key}") from None
        if error.key == "output":
            raise error.within("network") from None
        raise SettingError(error.key, f"the {BASE} network's {error.problem}") from None
