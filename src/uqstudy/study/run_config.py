"""All the settings that decide one method's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from uqstudy.config.options import Options
from uqstudy.config.reserved import BASE
from uqstudy.data.prepared import Prepared
from uqstudy.errors import SettingError
from uqstudy.methods import AnyMethod
from uqstudy.models.fitting import fit_repeats
from uqstudy.models.predictor import TrainedMethod
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Custom, Factory, import_factory
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.kinds import AnyNetwork
from uqstudy.outputs import AnyOutput, output_for
from uqstudy.outputs.target import Target
from uqstudy.training.executor import Executor
from uqstudy.training.settings import Training


class RunConfig(Options):
    method: AnyMethod
    output: AnyOutput | None  # None: the task's default
    network: AnyNetwork
    training: Training
    seed: int
    repeats: int

    def spec(self, target: Target, inputs: InputSpec) -> ModelSpec:
        return ModelSpec(
            method=self.method,
            output=output_for(target.task, self.output),
            target=target,
            inputs=inputs,
            network=self.network,
        )

    def fit(
        self, data: Prepared, executor: Executor | None = None, base: TrainedMethod | None = None
    ) -> TrainedMethod:
        train, validation = (
            (torch.from_numpy(part.x), torch.from_numpy(part.y))
            for part in (data.parts["train"], data.parts["validation"])
        )
        return fit_repeats(
            self.spec(*shape_of(data)),
            train,
            validation,
            self.training,
            seed=self.seed,
            repeats=self.repeats,
            executor=executor,
            factory=self.factory(),
            base=base,
        )

    def factory(self) -> Factory | None:
        """Imports the user's network factory from the study folder, if there is one."""
        own = isinstance(self.network, Custom) and self.network.factory
        return import_factory(own, Path.cwd()) if own else None

    def starts_from(self, base: "RunConfig") -> bool:
        """Whether the trained base is the network that this method would train first."""
        return self.model_dump(exclude={"method"}) == base.model_dump(exclude={"method"})


def shape_of(data: Prepared) -> tuple[Target, InputSpec]:
    train, classes = data.parts["train"], data.schema.classes
    target = Target(classes=len(classes)) if classes else Target.of_values(torch.tensor(train.y))
    return target, InputSpec(shape=list(train.x.shape[1:]), categories=data.schema.category_sizes)


@contextmanager
def errors_under_key(key: str) -> Iterator[None]:
    """Rewrites a `SettingError` so that it names the full key in `params.yaml`."""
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
