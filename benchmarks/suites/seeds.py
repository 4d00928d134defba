"""The default study under five seeds. Do its verdicts agree?"""

import pandas as pd

from benchmarks.bench import Bench, Tables
from benchmarks.verdicts import winners
from uqstudy.data.preparing import prepare
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.lineup import Lineup
from uqstudy.report.verdicts import verdict_columns
from uqstudy.study.drafting.examples import from_example
from uqstudy.study.training import train_all
from uqstudy.tasks.metrics import PURPOSES

SEEDS = range(5, 10)  # the rules were settled on the first five


def verdicts_under(seed: int) -> pd.DataFrame:
    settings = from_example("digits").settings.model_copy(update={"seed": seed})
    data = prepare(settings.data, seed)
    trained = train_all(settings.run_configs(), settings.recipe_config(), data)
    results = compare(Lineup.of(trained, data, settings.evaluation, seed=seed), blend=True)
    return pd.DataFrame(verdict_columns(results)).query("against == 'base'")


def run(bench: Bench) -> Tables:
    by_seed = [verdicts_under(seed) for seed in SEEDS]
    verdicts = pd.concat(by_seed)
    rows = []
    for purpose in PURPOSES:
        counts = [len(winners(of_seed)[purpose]) for of_seed in by_seed]
        of_purpose = verdicts[verdicts["purpose"] == purpose]
        words = of_purpose.groupby("method")["verdict"].agg(set)
        rows.append(
            {
                "Purpose": purpose,
                "Winners": f"{min(counts)}–{max(counts)}",
                "Reversals": sum({"better", "worse"} <= of_method for of_method in words),
            }
        )
    return {"seeds": pd.DataFrame(rows)}
