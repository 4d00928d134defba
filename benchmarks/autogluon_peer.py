"""Fits AutoGluon's default portfolio with five folds. `against_catboost.py` runs it.

    PYTHON benchmarks/autogluon_peer.py TRAIN.csv HELD.csv TARGET OUTPUT.csv [QUANTILE ...]

The variable TIME_LIMIT gives it a limit in seconds.
It needs an environment of its own, with `autogluon.tabular[lightgbm,catboost,xgboost,fastai]`.
"""

import os
import sys
from tempfile import TemporaryDirectory

import pandas as pd
from autogluon.tabular import TabularPredictor


def main(train: str, held: str, target: str, output: str, *levels: str) -> None:
    rows, new = pd.read_csv(train), pd.read_csv(held)
    quantiles = {"problem_type": "quantile", "quantile_levels": list(map(float, levels))}
    with TemporaryDirectory() as folder:
        problem = quantiles if levels else {"eval_metric": "log_loss"}
        predictor = TabularPredictor(target, path=f"{folder}/models", **problem).fit(
            rows,
            time_limit=float(os.environ.get("TIME_LIMIT", 0)) or None,
            num_bag_folds=5,
            num_cpus=int(os.environ["OMP_NUM_THREADS"]),
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        answers = predictor.predict(new) if levels else predictor.predict_proba(new)
    answers.to_csv(output, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
