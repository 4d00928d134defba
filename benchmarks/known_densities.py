"""Measures methods and outputs against the truth of the two made-up regression sets.

python benchmarks/known_densities.py
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from uqstudy.data.builtin import gap_truth, two_modes
from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import prepare
from uqstudy.data.tables.columns.number import NumberColumn
from uqstudy.methods import METHODS
from uqstudy.models.network_model import Model
from uqstudy.options import parse
from uqstudy.study.presets import EXAMPLES, REAL_OUTPUTS
from uqstudy.study.settings import Settings

REPEATS = 3
# A fixed rate with next to no weight decay (Maddox et al. 2019), and the exact ELBO.
AS_IN_PAPERS = {
    "swag_paper": {"kind": "swag", "lr": 0.01, "weight_decay": 1e-4},
    "bnn_paper": {"kind": "bnn", "beta": 1.0},
}


def trained(raw: dict[str, Any]) -> Iterator[tuple[str, list[Model], Prepared]]:
    settings = parse(Settings, raw | {"repeats": REPEATS})
    data = prepare(settings.data, settings.seed)
    for key, config in settings.run_configs().items():
        yield key, config.fit(data).models, data


def only_input(data: Prepared) -> NumberColumn:
    (column,) = data.schema.columns
    assert isinstance(column, NumberColumn)
    return column


def best_gaussian_nll(data: Prepared, one_scale: bool) -> float:
    """On the test rows, with the true mean and variance."""
    column, test = only_input(data), data.test
    weight, (upper, lower), sd = two_modes(column.centre + column.scale * test.x[:, 0])
    mean = weight * upper + (1 - weight) * lower
    variance = sd**2 + weight * (1 - weight) * (upper - lower) ** 2
    variance = variance.mean() if one_scale else variance
    return float(((test.y - mean) ** 2 / variance + np.log(2 * np.pi * variance)).mean() / 2)


def bimodal() -> str:
    """With the default network and training."""
    outputs = {name: {"kind": "full_ensemble", "output": name} for name in REAL_OUTPUTS}
    others = dict.fromkeys(kind for kind in METHODS if kind not in ("base", "full_ensemble"))
    raw = {"data": {"source": "bimodal"}, "network": {"output": "mixture"}}
    rows = []
    for key, models, data in trained(raw | {"methods": others | outputs}):
        test, spec = data.test, models[0].spec
        nll = -np.mean([m.predict(test.x).log_prob(torch.tensor(test.y)).mean() for m in models])
        gaussian = key in ("point", "gaussian")
        floor = best_gaussian_nll(data, key == "point") if gaussian else data.summary.true_nll
        rows.append([spec.method.kind, spec.output.kind, nll, floor, nll - floor])
    header = ["Method", "Output", "Test NLL", "Best possible", "Excess"]
    return tabulate(rows, header, "github", floatfmt=".3f")


def spreads(model: Model, data: Prepared) -> list[float]:
    """Epistemic sd on the data and in the gap; the aleatoric sd's relative error on the data."""
    right = np.linspace(1.2, 3.8, 50)
    x, in_gap = np.concatenate([-right, right]), np.linspace(-0.5, 0.5, 50)
    seen, unseen = (model.predict(only_input(data).inputs(points)) for points in (x, in_gap))
    assert seen.epistemic is not None and unseen.epistemic is not None
    error = np.abs(seen.aleatoric.sqrt().numpy() / gap_truth(x)[1] - 1)
    return [float(v.mean()) for v in (seen.epistemic.sqrt(), unseen.epistemic.sqrt(), error)]


def gap() -> str:
    """With the example's settings, on its 1,000 rows and on ten times as many."""
    table: dict[str, list[float]] = {}
    for rows in (1000, 10_000):
        methods = EXAMPLES["gap"]["methods"] | AS_IN_PAPERS
        raw = EXAMPLES["gap"] | {"data": {"source": "gap", "rows": rows}, "methods": methods}
        for key, models, data in trained(raw):
            if key != "base":
                table.setdefault(key, []).extend(np.mean([spreads(m, data) for m in models], 0))
    names = ["Epistemic sd on data", "in the gap", "Aleatoric error"]
    header = ["Method", *names, *(f"10×: {name}" for name in ("on data", "in the gap", "error"))]
    return tabulate([[key, *row] for key, row in table.items()], header, "github", floatfmt=".3f")


if __name__ == "__main__":
    print(bimodal(), gap(), sep="\n\n")
