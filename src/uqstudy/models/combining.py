"""Turns trained members into a model, by fitting on validation rows what training left open."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from uqstudy.models.network_model import Model, member_params
from uqstudy.models.spec import ModelSpec


def combine_members(spec: ModelSpec, members: nn.Module, x: Tensor, y: Tensor) -> Model:
    """Fits the output's own constants and, with `combine: softmax`, the members' weights."""
    members = members.cpu().eval()
    z = spec.target.standardise(y)
    spec.output.fit_on_validation(members, lambda: member_params(members, x), z)
    count = len(member_params(members, x[:1]))
    model = Model(spec, members, torch.full((count,), 1 / count, dtype=torch.float64))
    if spec.method.combine == "softmax":
        return replace(model, weights=mixture_weights(model.predict(x).member_log_prob(y)))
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
