"""The target and the inputs that a study's models are built for."""

import torch

from uqstudy.data.prepared import Prepared
from uqstudy.distributions.target import Target
from uqstudy.networks.inputs import InputSpec


def shape_of(data: Prepared) -> tuple[Target, InputSpec]:
    train, classes = data.train, data.schema.classes
    if data.schema.task == "count":
        target = Target.of_counts(torch.tensor(train.y), torch.tensor(train.exposures))
    else:
        target = (
            Target(classes=len(classes)) if classes else Target.of_values(torch.tensor(train.y))
        )
    return target, InputSpec(
        shape=list(data.pool.x.shape[1:]), categories=data.schema.category_sizes
    )
