"""Measures how well exports flag rows that they cannot know, on the tables' held-aside rows.

    python benchmarks/novelty.py [RESULTS]

RESULTS holds the studies that `against_catboost.py` has finished. Each cell is for the base and
then the blend as the export, before any refit.
"""

import argparse
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

from uqstudy.evaluation.results import Results
from uqstudy.evaluation.shipment import Shipment, ship
from uqstudy.files.storage import read_model
from uqstudy.shipping.export import Export
from uqstudy.study.comparing import planned_lineup
from uqstudy.study.layout import RESULTS
from uqstudy.study.stored import load_trained

MAX_ROWS = 2000


def measure(export: Export, rows: pd.DataFrame) -> dict[str, float]:
    random, roles = np.random.default_rng(0), export.metadata.inputs.roles
    names, numbers = list(roles), [name for name, role in roles.items() if role == "number"]
    far_off, spoilt = rows.copy(), random.choice(numbers, len(rows))
    for name in numbers:
        values = pd.to_numeric(rows[name], errors="coerce")
        far = values.max() + 1000 * (values.max() - values.min() or 1)
        far_off.loc[spoilt == name, name] = str(far)
    half = np.arange(len(names)) < (len(names) + 1) // 2
    empty = rows[names].mask(random.permuted(np.tile(half, (len(rows), 1)), axis=1), "")
    shuffled = rows.apply(random.permutation)
    ordinary, mixed = export.predict(rows), export.predict(shuffled)
    scores = np.concatenate([ordinary["novelty"], mixed["novelty"]])
    return {
        "Ordinary rows flagged": ordinary["unfamiliar"].mean(),
        "One far-off value": export.predict(far_off)["unfamiliar"].mean(),
        "Half the cells empty": export.predict(empty)["unfamiliar"].mean(),
        "AUROC, shuffled columns": roc_auc_score(np.arange(len(scores)) >= len(rows), scores),
    }


def exported(results: Results, key: str) -> Export:
    """The export of the study in the working folder, had it chosen this method."""
    shipment = Shipment.of(
        results.model_copy(update={"exported": key, "shipped": results.methods[key]})
    )
    return ship(shipment, planned_lineup({key: load_trained(key) for key in shipment.methods}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("build/against_catboost"))
    table = []
    for work in sorted(path.parent for path in parser.parse_args().results.glob("*/ours.json")):
        rows = pd.read_csv(work / "held.csv", dtype=str, na_filter=False, nrows=MAX_ROWS)
        with chdir(work / "study"):
            results = read_model(RESULTS, Results)
            base, blend = (measure(exported(results, key), rows) for key in ("base", "blend"))
        table.append({"Table": work.name} | {n: f"{base[n]:.3f}, {blend[n]:.3f}" for n in base})
    print(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
