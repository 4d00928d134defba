"""All the settings that decide one method's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from uqstudy.core.design import Design
from uqstudy.core.fitting import Fitted, fit_repeats
from uqstudy.core.methods import AnyMethod
from uqstudy.core.networks.custom import Custom, Factory, import_factory
from uqstudy.core.networks.kinds import AnyNetwork
from uqstudy.core.networks.network import Inputs
from uqstudy.core.outputs import AnyOutput, output_for
from uqstudy.core.target import Target
from uqstudy.core.training.settings import Training
from uqstudy.core.training.site import Site
from uqstudy.data.prepared import Prepared
from uqstudy.errors import SettingError
from uqstudy.keys import BASE
from uqstudy.options import Options


class Recipe(Options):
    method: AnyMethod
    output: AnyOutput | None  # None: the task's default
    network: AnyNetwork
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

    def fit(self, data: Prepared, site: Site | None = None, base: Fitted | None = None) -> Fitted:
        train, validation = (
            (torch.from_numpy(part.x), torch.from_numpy(part.y))
            for part in (data.parts["train"], data.parts["validation"])
        )
        return fit_repeats(
            self.design(*shape_of(data)),
            train,
            validation,
            self.training,
            seed=self.seed,
            repeats=self.repeats,
            site=site,
            factory=self.factory(),
            base=base,
        )

    def factory(self) -> Factory | None:
        """The user's own, from the study in the working folder."""
        own = isinstance(self.network, Custom) and self.network.factory
        return import_factory(own, Path.cwd()) if own else None

    def starts_from(self, base: "Recipe") -> bool:
        """Whether the trained base is the network that this recipe would train first."""
        return self.model_dump(exclude={"method"}) == base.model_dump(exclude={"method"})


def shape_of(data: Prepared) -> tuple[Target, Inputs]:
    train, classes = data.parts["train"], data.schema.classes
    target = Target(classes=len(classes)) if classes else Target.of_values(torch.tensor(train.y))
    return target, Inputs(shape=list(train.x.shape[1:]), categories=data.schema.category_sizes)


@contextmanager
def blamed_on(key: str) -> Iterator[None]:
    """Turns the name of a recipe's bad setting into its key in `params.yaml`."""
    try:
        yield
    except SettingError as error:
        if error.key.startswith("network."):
            raise
        if key != BASE:
            raise error.within(f"methods.{key}") from None
        if error.key == "output":
            raise error.within("network") from None
        raise SettingError(error.key, f"{error.problem} (Method: {BASE}.)") from None
