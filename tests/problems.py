"""Small problems, and short ways to fit them."""

import torch

from uqstudy.config.options import parse
from uqstudy.data.preparing import prepare
from uqstudy.evaluation.comparison import Comparison
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.models.fitting import Folds, fit_repeats
from uqstudy.models.spec import ModelSpec
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.mlp import Mlp
from uqstudy.outputs.target import Target
from uqstudy.study.settings import Settings
from uqstudy.training.settings import Training


def classes(rows=200, seed=0):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :3].argmax(1)


def values(rows=200, seed=0):
    noise = torch.randn(rows, 5, generator=torch.Generator().manual_seed(seed))
    return noise[:, :4], 50 + 10 * noise[:, 0].double() + noise[:, 4]


def fit(
    method, output="categorical", *, data=None, folds=None, network=None, training=None, **options
):
    make = classes if output == "categorical" else values
    train, validation = data or (make(), make(60, seed=1))
    spec = ModelSpec(
        method=method,
        output=output,
        target=Target(classes=3) if output == "categorical" else Target.of_values(train[1]),
        inputs=InputSpec(shape=[4]),
        network=Mlp(**{"hidden": [16, 16], **(network or {})}),
    )
    settings = Training(**{"epochs": 12, "lr": 0.02, **(training or {})})
    if folds:
        validation = Folds(torch.arange(len(train[1])) % folds, folds)
    return fit_repeats(spec, train, validation, settings, **options)


def trained_study(**raw):
    """The settings, data and models of a study, without DVC."""
    settings = parse(Settings, raw)
    data = prepare(settings.data, settings.seed)
    return settings, data, {key: config.fit(data) for key, config in settings.run_configs().items()}


def results_of(**raw):
    settings, data, trained = trained_study(**raw)
    blend, export = settings.blend.enabled, settings.export.method
    return Comparison(
        trained, StudyRows.of(data, settings.evaluation), settings.seed, blend
    ).results(export)


def same_weights(one, other, tolerance=0.0):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs)
