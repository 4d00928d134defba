"""Chooses the blend's parts and weights from out-of-fold predictions."""

from collections.abc import Mapping, Sequence

import numpy as np

from uqstudy.evaluation.results import BlendPart
from uqstudy.evaluation.validation_loss import ValidationLoss
from uqstudy.models.blend import Blend, BlendSpec
from uqstudy.models.predictor import Predictor

ROUNDS = 20  # so no part has less than a twentieth of the weight
MAX_PARTS = 4


def choose_blend(losses: Mapping[str, ValidationLoss]) -> list[BlendPart]:
    """Selects methods greedily, with replacement (Caruana et al. 2004).

    Each round adds one more vote to the method that lowers the mixture's loss most. The best
    round's votes are the weights, so the blend is never worse on these rows than its best part.
    """
    methods, votes = list(losses.values()), np.zeros(len(losses))
    loss_of = type(methods[0]).of_mixture(methods)
    best, lowest = votes, np.inf
    for _ in range(ROUNDS):
        options = votes + np.eye(len(losses))
        options = options[np.count_nonzero(options, 1) <= MAX_PARTS]
        scores = [loss_of(option / option.sum()) for option in options]
        votes = options[np.argmin(scores)]
        if min(scores) < lowest - 1e-12:
            best, lowest = votes / votes.sum(), min(scores)
    parts = [
        BlendPart(method=key, weight=float(weight), temperature=own.temperature)
        for (key, own), weight in zip(losses.items(), best, strict=True)
        if weight
    ]
    return sorted(parts, key=lambda part: -part.weight)


def blend_by_fold(
    parts: Sequence[BlendPart], models: Mapping[str, Sequence[Predictor]]
) -> list[Predictor]:
    """Mixes the parts' models of each fold, so that the blend too has out-of-fold predictions."""
    spec = BlendSpec(
        weights=[part.weight for part in parts], temperatures=[part.temperature for part in parts]
    )
    return [Blend(spec, own) for own in zip(*(models[part.method] for part in parts), strict=True)]
