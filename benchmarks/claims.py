"""Scores the export of an unedited study of insurance claims beside a Poisson GLM and LightGBM.

    python benchmarks/claims.py FILE

FILE is SingaporeAuto, of R's package insuranceData. Each of five splits holds 30% of it aside.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uqstudy

TARGET, EXPOSURE, SPLITS = "Clm_Count", "Exp_weights", 5


def ours(train: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    with TemporaryDirectory() as scratch:
        train.to_csv(file := Path(scratch, "claims.csv"), index=False)
        study, flags = Path(scratch, "study"), ["--target", TARGET, "--exposure", EXPOSURE]
        quiet = {"check": True, "capture_output": True}
        subprocess.run(["uqstudy", "init", study, "--data", file, *flags], **quiet)
        subprocess.run(["dvc", "repro", "export"], cwd=study, **quiet)
        export = uqstudy.load_export(study / "export")
        print("Shipped", export.metadata.method, flush=True)
        return export.predict(held.drop(columns=TARGET))["mean"].to_numpy()


def peers(train: pd.DataFrame, held: pd.DataFrame) -> dict[str, np.ndarray]:
    """LightGBM stops early on a fifth of the training rows."""
    inputs = pd.get_dummies(pd.concat([train, held]).drop(columns=[TARGET, EXPOSURE]), dtype=float)
    y, exposure = train[TARGET], train[EXPOSURE]
    glm = make_pipeline(StandardScaler(), PoissonRegressor(alpha=1e-4, max_iter=1000))
    glm.fit(inputs.loc[train.index], y / exposure, poissonregressor__sample_weight=exposure)
    flat = y.sum() / exposure.sum()
    fitted, stopping = (
        lightgbm.Dataset(inputs.loc[rows], y[rows], init_score=np.log(flat * exposure[rows]))
        for rows in train_test_split(train.index, test_size=0.2, random_state=0)
    )
    settings = {"objective": "poisson", "learning_rate": 0.05, "early_stopping": 50, "verbose": -1}
    trees, x = lightgbm.train(settings, fitted, 2000, [stopping]), inputs.loc[held.index]
    rates = {"GLM": glm.predict(x), "LightGBM": flat * trees.predict(x), "flat rate": flat}
    return {name: rate * held[EXPOSURE].to_numpy() for name, rate in rates.items()}


def main() -> None:
    table, rows = pd.read_csv(sys.argv[1]), []
    for seed in range(SPLITS):
        train, held = train_test_split(table, test_size=0.3, random_state=seed)
        for name, mean in {"export": ours(train, held), **peers(train, held)}.items():
            deviance = mean_poisson_deviance(held[TARGET], mean)
            rows.append([name, deviance, mean.sum() / held[TARGET].sum()])
            print(seed, *rows[-1], flush=True)
    scores = pd.DataFrame(rows, columns=["Model", "Deviance", "Predicted over true total"])
    print(scores.groupby("Model", sort=False).mean().round(4).to_markdown())


if __name__ == "__main__":
    main()
