"""Scores the sets on lending's 5% of bad loans, beside conformal logistic regression by class.

    python benchmarks/rare_class.py lending.csv [--method KIND] [--splits N]

Each split holds 30% of the rows aside, and both sides get the rest.
"""

import argparse
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tabulate import tabulate

from uqstudy import UQClassifier

COVERAGE = 0.9


def logistic_sets(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, seed: int) -> np.ndarray:
    fit_x, spare_x, fit_y, spare_y = train_test_split(x, y, stratify=y, random_state=seed)
    encoding = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(encoding, LogisticRegression(max_iter=1000)).fit(fit_x, fit_y)
    bounds = []
    for code, name in enumerate(model.classes_):
        scores = np.sort(1 - model.predict_proba(spare_x[spare_y == name])[:, code])
        bounds.append(scores[math.ceil((len(scores) + 1) * COVERAGE) - 1])
    return 1 - model.predict_proba(new) <= bounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--method", default="blend")
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    table, rows = pd.read_csv(options.file), []
    labels = table.pop("Class")
    for seed in range(options.splits):
        x, new, y, new_y = train_test_split(
            table, labels, test_size=0.3, stratify=labels, random_state=seed
        )
        with warnings.catch_warnings(action="ignore"):
            ours = UQClassifier(options.method).fit(x, y).predict_set(new)
        bad = (new_y == "bad").to_numpy()
        for side, sets in {"uqstudy": ours, "logistic": logistic_sets(x, y, new, seed)}.items():
            rows.append([side, sets[bad, 0].mean(), sets[~bad, 1].mean(), sets.sum(1).mean()])
    means = pd.DataFrame(rows, columns=["Sets", "Bad", "Good", "Size"]).groupby("Sets").mean()
    print(tabulate(means, "keys", "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
