"""Small problems, and short ways to fit them."""

import torch

from uqstudy.core.design import Design
from uqstudy.core.fitting import fit_repeats
from uqstudy.core.networks.mlp import Mlp
from uqstudy.core.networks.network import Inputs
from uqstudy.core.target import Target
from uqstudy.core.training.settings import Training
from uqstudy.data.preparing import prepare
from uqstudy.evaluation.comparing import compare
from uqstudy.options import parse
from uqstudy.study.settings import Settings


def classes(rows=200, seed=0):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :3].argmax(1)


def values(rows=200, seed=0):
    noise = torch.randn(rows, 5, generator=torch.Generator().manual_seed(seed))
    return noise[:, :4], 50 + 10 * noise[:, 0].double() + noise[:, 4]


def fit(method, output="categorical", *, data=None, network=None, training=None, **options):
    make = classes if output == "categorical" else values
    train, validation = data or (make(), make(60, seed=1))
    design = Design(
        method=method,
        output=output,
        target=Target(classes=3) if output == "categorical" else Target.of_values(train[1]),
        inputs=Inputs(shape=[4]),
        network=Mlp(**{"hidden": [16, 16], **(network or {})}),
    )
    settings = Training(**{"epochs": 12, "lr": 0.02, **(training or {})})
    return fit_repeats(design, train, validation, settings, **options)


def trained_study(**raw):
    """The settings, data and models of a study, without DVC."""
    settings = parse(Settings, raw)
    data = prepare(settings.data, settings.seed)
    return settings, data, {key: recipe.fit(data) for key, recipe in settings.recipes().items()}


def findings_of(**raw):
    settings, data, trained = trained_study(**raw)
    return compare(trained, data, settings.evaluation, settings.seed)


def same_weights(one, other, tolerance=0.0):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs)
