"""Methods: where members come from. A new one is a file and a line in this table."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.core.methods import (
    base,
    batch_ensemble,
    bnn,
    full_ensemble,
    mc_dropout,
    multi_swag,
    sub_ensemble,
    swag,
)
from uqstudy.core.methods.method import Method
from uqstudy.options import by_kind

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
