"""Runs the default study in memory under several seeds, and compares the methods' calibrated NLL.

python benchmarks/tuned_digits.py [SEED ...]
"""

import sys

import pandas as pd

from uqstudy.data.preparing import prepare
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.lineup import Lineup
from uqstudy.study.drafting.examples import from_example
from uqstudy.study.training import train_all


def calibrated_nll(seed: int) -> dict[str, float]:
    settings = from_example("digits").settings.model_copy(update={"seed": seed})
    data = prepare(settings.data, seed)
    trained = train_all(settings.run_configs(), settings.recipe_config(), data)
    methods = compare(Lineup.of(trained, data, settings.evaluation, seed=seed)).methods
    for key, own in methods.items():
        print(seed, key, own.tuned, f"tuned in {own.tuning_seconds:.0f} s", flush=True)
    return {key: own.means["nll_calibrated"] for key, own in methods.items()}


def main() -> None:
    seeds = list(map(int, sys.argv[1:])) or [0, 1, 2]
    table = pd.DataFrame({seed: calibrated_nll(seed) for seed in seeds})
    table["mean"] = mean = table.mean(axis=1)
    table["over the base"] = mean / mean["base"]
    table["over the best trees"] = mean / mean[["forest", "boosted_trees"]].min()
    print(table.round(3).to_markdown())


if __name__ == "__main__":
    main()
