"""Checks that the default recipe carries over to tables that it was not made for.

    python benchmarks/other_tables.py FOLDER [--tables NAME ...] [--rows validation]

FOLDER holds adult.csv and diamonds.csv. Each cell is one repeat's uncalibrated NLL.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from tabulate import tabulate

from uqstudy.config.options import parse
from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import Split
from uqstudy.scaffold.drafting import from_table
from uqstudy.study.settings import Settings

TARGETS = {"adult": "income", "diamonds": "price"}
MADE_UP = {"smooth": (8000, 0.5), "noiseless": (8000, 0.01), "noisy": (400, 3.0)}  # rows, noise


def write_table(name: str, path: Path) -> Path:
    if name in MADE_UP:
        x, y = make_friedman1(MADE_UP[name][0], 8, noise=MADE_UP[name][1], random_state=0)
    else:
        x, y = load_diabetes(return_X_y=True)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(path, index=False)
    return path


def ensemble_nll(settings: dict[str, object], data: Prepared, rows: str) -> float:
    config = parse(Settings, settings | {"repeats": 1}).run_configs()["full_ensemble"]
    part = data.parts[rows]
    return -float(config.fit(data).models[0].predict(part.x).log_prob(torch.tensor(part.y)).mean())


def reference(name: str, data: Prepared, rows: str) -> str:
    if name in MADE_UP:
        return f"{np.log(MADE_UP[name][1] * np.sqrt(2 * np.pi * np.e)):.3f} (the noise alone)"
    if not data.schema.classes:
        return ""
    train, part = data.parts["train"], data.parts[rows]
    codes = list(range(train.x.shape[1] - len(data.schema.category_sizes), train.x.shape[1]))
    boosted = HistGradientBoostingClassifier(categorical_features=codes, random_state=0)
    nll = log_loss(part.y, boosted.fit(train.x, train.y).predict_proba(part.x))
    return f"{nll:.3f} (HistGradientBoostingClassifier)"


def measure(name: str, file: Path, rows: str) -> list[str]:
    settings = from_table({"path": str(file), "target": TARGETS.get(name, "y")}).settings
    data = prepare(
        settings.data.model_copy(update={"path": str(file), "split": Split()}), settings.seed
    )
    default = settings.model_dump()
    plain = default | {"network": default["network"] | {"periodic": 0}}
    nlls = (f"{ensemble_nll(own, data, rows):.3f}" for own in (default, plain))
    return [name, *nlls, reference(name, data, rows)]


def main() -> None:
    names = [*TARGETS, "diabetes", *MADE_UP]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", choices=["validation", "test"], default="test")
    options = parser.parse_args()
    table = []
    with TemporaryDirectory() as scratch:
        for name in options.tables:
            file = options.folder / f"{name}.csv"
            file = file if name in TARGETS else write_table(name, Path(scratch, file.name))
            table.append(measure(name, file, options.rows))
    header = ["Table", "Default", "Without waves", "Reference"]
    print(tabulate(table, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
