"""Small problems, and short ways to fit them."""

import numpy as np
import torch

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.data.preparing import prepare
from uqstudy.data.rows import Rows
from uqstudy.data.splitting import SplitPlan
from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.target import Target
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.lineup import Lineup
from uqstudy.models.fitting import fit_repeats
from uqstudy.models.network_model import ModelSpec
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.mlp import Mlp
from uqstudy.options import parse
from uqstudy.study.settings import Settings
from uqstudy.study.training import train_all
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.regression import Regression
from uqstudy.training.optimizers import Training

# By default these choose a setting on all repeats' validation rows together.
UNPOOLED = {kind: {"prior_precision": "evidence"} for kind in ("laplace", "sngp")}


def classes(rows=200, seed=0):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :3].argmax(1)


def values(rows=200, seed=0):
    noise = torch.randn(rows, 5, generator=torch.Generator().manual_seed(seed))
    return noise[:, :4], 50 + 10 * noise[:, 0].double() + noise[:, 4]


def counts(rows=200, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, 4, generator=generator)
    return x, torch.poisson((2 + x[:, 0].double()).exp(), generator)


def problem_for(output):
    return {"categorical": classes, "count": counts}.get(output, values)


def fit(
    method, output="categorical", *, data=None, folds=None, network=None, training=None, **options
):
    kind = output if isinstance(output, str) else "categorical"
    make = problem_for(kind)
    target_of = Target.of_counts if output == "count" else Target.of_values
    rows, validation = data or (make(), make(60, seed=1))
    spec = ModelSpec(
        method=method,
        output=output,
        target=Target(classes=3) if kind == "categorical" else target_of(rows[1]),
        inputs=InputSpec(shape=[4]),
        network=Mlp(**{"hidden": [16, 16], **(network or {})}),
    )
    settings = Training(**{"epochs": 12, "lr": 0.02, **(training or {})})
    if folds:
        validation = in_turn(len(rows[1]), folds)
    return fit_repeats(spec, rows, validation, settings, **options)


def in_turn(rows, folds):
    return SplitPlan.of_numbers(np.arange(rows) % folds, folds)


def trained_study(**raw):
    """The settings, data and models of a study, without DVC."""
    settings = parse(Settings, raw)
    data = prepare(settings.data, settings.seed)
    return (settings, data, train_all(settings.run_configs(), settings.recipe_config(), data))


def results_of(**raw):
    settings, data, trained = trained_study(**raw)
    return compared(settings, lineup_of(settings, data, trained))


def lineup_of(settings, data, trained):
    return Lineup.of(trained, data, settings.evaluation, seed=settings.seed)


def compared(settings, lineup):
    export = {"export": settings.export.method, "student": settings.export.student}
    return compare(lineup, blend=settings.blend.enabled, **export)


def same_weights(one, other, tolerance=0.0):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs)


def held_out(predictive, y, **fields):
    distinct = np.random.default_rng(len(y)).random((len(y), 1))
    return predictive, Rows.of(distinct, y.numpy(), **fields)


def task_for(predictive):
    if isinstance(predictive, ClassPredictive):
        return Classification([str(code) for code in range(predictive.classes)])
    return Regression()


def answers(rows, calibrator=None):
    """Takes the result of `held_out`."""
    return task_for(rows[0]).answers(calibrator or Calibrator(coverage=0.9), *rows)
