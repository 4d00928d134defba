"""Trains all repeats of one method."""

from uqstudy.data.prepared import Prepared
from uqstudy.keys import BASE
from uqstudy.storage import read_versioned
from uqstudy.study.layout import PREPARED, plan_of
from uqstudy.study.recipe import blamed_on
from uqstudy.study.trained import load_trained, planned_recipe, save_trained


def main(key: str) -> None:
    recipe = planned_recipe(key)
    reusable = key != BASE and recipe.starts_from(planned_recipe(BASE))
    base = load_trained(BASE, recipe.repeats) if reusable else None
    with blamed_on(key):
        fitted = recipe.fit(
            Prepared.load(PREPARED), read_versioned(plan_of("compute"))["device"], base
        )
    save_trained(key, fitted)
    print(f"Trained {key}: {fitted.record.seconds / recipe.repeats:.2f} s for each repeat")
