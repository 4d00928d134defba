"""Trains all repeats of one method."""

from uqstudy.checkpoints import Checkpoints
from uqstudy.compute.settings import Compute
from uqstudy.compute.sites import opened_site
from uqstudy.data.prepared import Prepared
from uqstudy.keys import BASE
from uqstudy.storage import read_model, read_versioned
from uqstudy.study.layout import CHECKPOINTS, PREPARED, plan_of
from uqstudy.study.memory import footprints_of, needs, room_to_train
from uqstudy.study.recipe import blamed_on, shape_of
from uqstudy.study.trained import load_trained, planned_recipe, save_trained


def main(key: str) -> None:
    recipe, data = planned_recipe(key), Prepared.load(PREPARED)
    compute = read_model(plan_of("compute"), Compute)
    room = _room(data, compute)
    reusable = key != BASE and recipe.starts_from(planned_recipe(BASE))
    base = load_trained(BASE, recipe.repeats) if reusable else None
    work = [read_versioned(plan_of(f"train/{key}")), data.digest]
    checkpoints = Checkpoints.keyed(CHECKPOINTS / "train" / key, work, compute.checkpoint_seconds)
    with opened_site(compute, room, checkpoints) as site, blamed_on(key):
        fitted = recipe.fit(data, site, base)
    save_trained(key, fitted)
    print(f"Trained {key}: {fitted.record.seconds / recipe.repeats:.2f} s for each repeat")


def _room(data: Prepared, compute: Compute) -> float:
    """Weighs the whole study, now that its rows are known, so that it stops before any training."""
    recipes = {key: planned_recipe(key) for key in read_versioned(plan_of("evaluate"))["methods"]}
    footprints = footprints_of(recipes, *shape_of(data))
    # Images stay on disk.
    size = sum(part.x.nbytes for part in data.parts.values() if part.x.ndim == 2)
    return room_to_train(needs(footprints, data.rows, size), compute)
