"""Checks that the counted `predict_cost` orders the methods of finished studies as the clock does.

python benchmarks/prediction_cost.py STUDY...
"""

import json
import sys
from pathlib import Path

import pandas as pd
from tabulate import tabulate


def main() -> None:
    table = []
    for study in map(Path, sys.argv[1:]):
        metrics = pd.DataFrame(json.loads((study / "reports/metrics.json").read_text())).T
        seconds = metrics["model_share"] / metrics["rows_per_second"]
        orders = [metrics[n].corr(seconds, "spearman") for n in ("predict_cost", "predict_flops")]
        table.append([study.resolve().name, *orders])
    print(tabulate(table, ["Study", "predict_cost", "predict_flops"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
