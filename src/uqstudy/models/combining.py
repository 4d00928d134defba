"""Turns trained members into a model, by fitting on validation rows what training left open."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uqstudy.errors import SettingError, UserError
from uqstudy.methods import BUILT_IN
from uqstudy.methods.method import as_members
from uqstudy.models.network_model import Model, member_params
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.custom import Custom, Factory

ROWS_TO_COMPARE = 16


def check_ensembles(spec: ModelSpec, ensembles: Any, repeats: int, factory: Factory | None) -> None:
    """Checks what a user's method returns, so that a model which trains can also be loaded."""
    name = type(spec.method).__name__
    if spec.method.kind in BUILT_IN:
        return
    if not isinstance(ensembles, list | tuple) or len(ensembles) != repeats:
        raise UserError(f"{name}.fit should return a list with the members of each repeat.")
    trained, blank = (
        {key: own.shape for key, own in members.state_dict().items()}
        for members in (as_members(ensembles[0]), spec.untrained(factory))
    )
    if trained != blank:
        raise UserError(
            f"{name}.fit returns other members than {name}.untrained, which by default is "
            "`members` base networks. A saved model could not be loaded, so make the two agree."
        )


def combine_members(spec: ModelSpec, members: nn.Module, x: Tensor, y: Tensor) -> Model:
    """Fits the output's own constants and, with `combine: softmax`, the members' weights."""
    members, x = members.cpu().eval(), spec.inputs.cast(x)
    z = spec.target.standardise(y)
    sample = member_params(members, x[:ROWS_TO_COMPARE])
    count = len(sample)
    own_code = spec.network is None or isinstance(spec.network, Custom)
    if count > 1 and (own_code or spec.method.kind not in BUILT_IN) and (sample == sample[0]).all():
        problem = f"the members of {spec.method.kind} give identical answers."
        raise SettingError("kind", f"{problem} {spec.method.why_identical}")
    spec.output.fit_on_validation(members, lambda: member_params(members, x), z)
    model = Model(spec, members, torch.full((count,), 1 / count, dtype=torch.float64))
    if spec.method.combine == "softmax":
        # Halfway to equal, or one member could take all the weight and hide their disagreement.
        fitted = mixture_weights(model.predict(x).member_log_prob(y))
        return replace(model, weights=(fitted + model.weights) / 2)
    return model


def mixture_weights(log_probs: Tensor) -> Tensor:
    """Returns the weights that maximise the mixture's likelihood, by expectation maximisation.

    `log_probs` is (members, rows), and the result is (members,).
    """
    logits = log_probs.new_zeros(len(log_probs))
    for _ in range(500):
        shares = (log_probs + logits[:, None]).softmax(0).mean(1)
        logits = shares.clamp(min=1e-12).log()
    return logits.softmax(0)
