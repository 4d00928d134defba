"""Adapts the recipe to a table, by training the base network on it once or twice.

A table's size does not tell how long to train: a noisy one overfits within a few epochs, and a
nearly noise-free one keeps improving. The pilot sees training and validation rows only.
"""

import numpy as np

from uqstudy.config.options import parse
from uqstudy.config.reserved import BASE
from uqstudy.data.prepared import Prepared
from uqstudy.errors import SettingError
from uqstudy.scaffold.presets import Raw, for_table, methods_for_table
from uqstudy.study.run_config import RunConfig
from uqstudy.study.settings import Settings
from uqstudy.training.history import LossCurve

SMALL = 5000  # rows, up to which the pilot averages three folds and questions periodic features
MIN_EPOCHS, EPOCHS_PER_BEST = 12, 4
# Validation NLLs of the standardised target. They mean errors of about 5% and 3% of its sd.
LITTLE_NOISE, ALMOST_NO_NOISE = -1.5, -2.0


def recipe_for(data: Prepared, pilot: bool = True) -> Raw:
    """Returns the `network`, `training` and `methods` blocks for a table."""
    rows, numbers = (
        len(data.split_for(0)[0].y),
        data.parts["train"].x.shape[1] - len(data.schema.category_sizes),
    )
    recipe = for_table(rows, numbers, real=not data.schema.classes)
    recipe = _adapt(recipe, data) if pilot else recipe
    return recipe | {"methods": methods_for_table(rows, recipe)}


def _adapt(recipe: Raw, data: Prepared) -> Raw:
    """Takes and returns the `network` and `training` blocks."""
    rows, networks = data.rows["train"], [recipe["network"]]
    if rows <= SMALL and recipe["network"]["periodic"]:
        networks.append(recipe["network"] | {"periodic": 0})
    try:
        curves = [_learning_curve(recipe | {"network": own}, data) for own in networks]
    except SettingError:  # it diverged, which the study will report with its remedy
        return recipe
    network, curve = min(
        zip(networks, curves, strict=True), key=lambda pair: min(pair[1].validation)
    )
    epochs, best, loss = (
        len(curve.validation),
        1 + int(np.argmin(curve.validation)),
        min(curve.validation),
    )
    changes: Raw = {"epochs": min(epochs, max(MIN_EPOCHS, EPOCHS_PER_BEST * best))}
    if not data.schema.classes and best > 0.7 * epochs and loss < LITTLE_NOISE:
        changes["weight_decay"] = 0.003
        if loss < ALMOST_NO_NOISE and rows > 2000:
            changes["optimizer"] = "muon"  # slower steps, but it reaches a much smaller error
    return {"network": network, "training": recipe["training"] | changes}


def _learning_curve(recipe: Raw, data: Prepared) -> LossCurve:
    repeats = 3 if data.rows["train"] <= SMALL else 1
    config = parse(Settings, recipe | {"repeats": repeats}).run_configs()[BASE]
    assert isinstance(config, RunConfig)
    return config.fit(data).history.curves[0]
