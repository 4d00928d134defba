"""A method says where an ensemble's members come from. Each has a file and a line in `METHODS`."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.config.options import by_kind
from uqstudy.methods import (
    base,
    batch_ensemble,
    bnn,
    full_ensemble,
    mc_dropout,
    multi_swag,
    sub_ensemble,
    swag,
)
from uqstudy.methods.method import Method

METHODS: dict[str, type[Method]] = {
    "base": base.Base,
    "full_ensemble": full_ensemble.FullEnsemble,
    "sub_ensemble": sub_ensemble.SubEnsemble,
    "batch_ensemble": batch_ensemble.BatchEnsemble,
    "swag": swag.Swag,
    "multi_swag": multi_swag.MultiSwag,
    "mc_dropout": mc_dropout.McDropout,
    "bnn": bnn.Bnn,
}
AnyMethod = Annotated[SerializeAsAny[Method], by_kind(METHODS)]
