"""Estimates the memory that a study needs, before any of it is taken."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from uqstudy.compute.settings import Compute
from uqstudy.core.design import Design
from uqstudy.core.networks.network import Inputs
from uqstudy.core.networks.stack import weight_bytes
from uqstudy.core.networks.tally import COPIES, tally
from uqstudy.core.target import Target
from uqstudy.core.training.job import seeded
from uqstudy.core.training.lesson import training_bytes
from uqstudy.errors import SettingError
from uqstudy.study.recipe import Recipe

LIBRARIES = 0.7e9
SCORES_OF_A_ROW = 300  # bytes, in each repeat of each method
SAFE_TO_TRY = 2e8  # bytes of weights
Needs = dict[str, float]  # bytes, by what would lower them


@dataclass(frozen=True)
class Footprint:
    """Of one method, in bytes."""

    key: str
    recipe: Recipe
    weights: int  # of one network
    activations: int  # of one row
    outputs: int  # of one row and member

    @property
    def models(self) -> float:
        method = self.recipe.method
        return self.recipe.repeats * self.weights * (1 if method.shares_weights else method.size)

    @property
    def remedy(self) -> str:
        counts = [f"methods.{self.key}.{name}" for name in self.recipe.method.counts]
        return f"Lower {' or '.join([*counts, 'repeats'])}, or make the network smaller"

    def training(self, rows: int) -> Needs:
        """With one member at a time."""
        method, batch = self.recipe.method, self.recipe.training.batch_size
        activations = self.activations * (method.size if method.shares_weights else 1)
        step = training_bytes(self.weights, activations, rows, batch)
        caches = method.caches(self.recipe.repeats * rows * self.activations / COPIES)
        return {
            self.remedy: 3 * self.models,  # the start, the outcome and what is saved
            "Lower training.batch_size, or make the network smaller": step,
            **{f"Lower methods.{self.key}.{name}": size for name, size in caches.items()},
        }


def footprints_of(recipes: Mapping[str, Recipe], target: Target, inputs: Inputs) -> list[Footprint]:
    """Methods that share a network and an output have it weighed once."""
    weighed: dict[str, tuple[int, int]] = {}
    footprints = []
    for key, recipe in recipes.items():
        design = recipe.design(target, inputs)
        shape = design.model_dump_json(exclude={"method"})
        if shape not in weighed:
            weighed[shape] = _weigh(recipe, design)
        footprints.append(Footprint(key, recipe, *weighed[shape], 8 * design.output.width(target)))
    return footprints


def _weigh(recipe: Recipe, design: Design) -> tuple[int, int]:
    """The bytes of one network, and of a row's activations. A vast one is not built to find out."""
    if (least := 4 * recipe.network.least_weights) >= SAFE_TO_TRY:
        return least, 0
    with seeded(0):
        network = design.networks(recipe.factory())().eval()
    return weight_bytes(network), tally(network, design.blank_rows(1)).bytes


def needs(footprints: list[Footprint], rows: Mapping[str, int], data: int) -> Needs:
    """What the hungriest stage holds. `data` is the bytes of the prepared rows."""
    stages = [footprint.training(rows["train"]) for footprint in footprints]
    stages.append(_evaluation(footprints, rows))
    held = max(stages, key=lambda stage: sum(stage.values()))
    return held | {"Use fewer rows or columns": data}


def room_to_train(needs: Needs, compute: Compute) -> float:
    """The bytes that are left for more members at once. Refuses a study that cannot fit."""
    total = LIBRARIES + sum(needs.values())
    if total > compute.budget:
        remedy = max(needs, key=needs.__getitem__)
        raise SettingError(
            "compute.memory_gb",
            f"this study needs about {math.ceil(total / 1e8) / 10:,.1f} GB, and the budget is "
            f"{compute.budget / 1e9:,.3g} GB. "
            + (f"{remedy}, or raise" if compute.budget > LIBRARIES else "Raise")
            + " the budget.",
        )
    return compute.budget - total


def _evaluation(footprints: list[Footprint], rows: Mapping[str, int]) -> Needs:
    """All models at once, and one's numbers for the rows that calibrate it."""
    largest = max(footprints, key=lambda footprint: footprint.models)
    outputs = max(footprint.outputs * footprint.recipe.method.size for footprint in footprints)
    trials = sum(footprint.recipe.repeats for footprint in footprints)
    held_out = 2 * outputs * (rows["validation"] + rows["calibration"])
    return {
        largest.remedy: sum(footprint.models for footprint in footprints),
        "Lower the shares in data.split, or the methods' samples": (
            held_out + trials * SCORES_OF_A_ROW * rows["test"]
        ),
    }
