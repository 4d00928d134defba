"""Estimates the memory that a study needs, before any of it is taken."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from uqstudy.calibration.validation import MAX_OUT_OF_FOLD_ROWS
from uqstudy.data.prepared import Prepared
from uqstudy.distributions.target import Target
from uqstudy.errors import SettingError
from uqstudy.models.network_model import ModelSpec
from uqstudy.models.shapes import shape_of
from uqstudy.networks.copying import weight_bytes
from uqstudy.networks.flops import ACTIVATION_COPIES, forward_cost
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import Options
from uqstudy.study.run_config import COPIES_OF_ROWS, MethodConfig, RunConfig
from uqstudy.training.compute import Compute
from uqstudy.training.seeding import seeded
from uqstudy.training.task import training_bytes

LIBRARIES = 0.7e9  # bytes that torch and the other imports take
SCORES_OF_A_ROW = 300  # bytes, in each repeat of each method
SAFE_TO_TRY = 2e8  # bytes of weights
Needs = dict[str, float]  # bytes, keyed by the advice that would lower them


@dataclass(frozen=True)
class MemoryEstimate:
    """The sizes, in bytes, from which one method's memory is estimated."""

    key: str
    config: RunConfig
    weights: int  # of one network
    activations: int  # of one row
    outputs: int  # of one row and member

    @property
    def models(self) -> float:
        method = self.config.method
        return self.config.repeats * self.weights * (1 if method.shares_weights else method.size)

    @property
    def remedy(self) -> str:
        counts = [f"methods.{self.key}.{name}" for name in self.config.method.counts]
        return f"Lower {' or '.join([*counts, 'repeats'])}, or make the network smaller"

    def training(self, rows: int) -> Needs:
        """What training needs at the least, which is with one member at a time."""
        method = self.config.method
        batch = self.config.training.batch_size
        activations = self.activations * (method.size if method.repeats_rows else 1)
        step = training_bytes(self.weights, activations, rows, batch)
        caches = method.caches(self.config.repeats * rows * self.activations / ACTIVATION_COPIES)
        return {
            self.remedy: 3 * self.models,  # the start, the outcome and what is saved
            "Lower training.batch_size, or make the network smaller": step,
            **{f"Lower methods.{self.key}.{name}": size for name, size in caches.items()},
        }


def estimate_memory(
    run_configs: Mapping[str, Options], target: Target, inputs: InputSpec
) -> list[MemoryEstimate]:
    """Measures each method's network, and only once if several methods share it."""
    measured: dict[str, tuple[int, int]] = {}
    estimates = []
    for key, config in run_configs.items():
        if not isinstance(config, RunConfig):  # reference methods bound their own size
            continue
        spec = config.spec(target, inputs)
        shape = spec.model_dump_json(exclude={"method"})
        if shape not in measured:
            measured[shape] = _measure_network(config, spec)
        estimates.append(MemoryEstimate(key, config, *measured[shape], 8 * spec.width))
    return estimates


def _measure_network(config: RunConfig, spec: ModelSpec) -> tuple[int, int]:
    """Returns the bytes of a network and of one row's activations.

    A network too large to build safely is estimated from its settings.
    """
    if (least := 4 * config.network.least_weights) >= SAFE_TO_TRY:
        return least, 0
    with seeded(0):
        network = spec.networks(config.factory())().eval()
    return weight_bytes(network), forward_cost(network, spec.blank_rows(1)).bytes


def needs(estimates: list[MemoryEstimate], rows: Mapping[str, int], data: int) -> Needs:
    """Returns the memory of the stage that needs most. `data` is the bytes of the prepared rows."""
    stages = [estimate.training(rows["train"]) for estimate in estimates]
    stages.append(_evaluation(estimates, rows))
    held = max(stages, key=lambda stage: sum(stage.values()))
    return held | {"Use fewer rows or columns": data}


def spare_memory(needs: Needs, compute: Compute) -> float:
    """Returns the bytes left for training more members at once. Raises if none are left."""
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


def memory_to_spare(configs: Mapping[str, Options], data: Prepared, compute: Compute) -> float:
    """Checks a whole study against the memory budget, and returns the bytes to spare."""
    parts = (data.pool, data.calibration, data.test)
    rows = data.counts
    size = sum(part.x.nbytes for part in parts if part.x.ndim == 2)  # images stay on disk
    if data.plan.out_of_fold:
        calibrating = min(rows["train"], MAX_OUT_OF_FOLD_ROWS)
        rows["validation"] = max(calibrating, len(data.plan.folds[0].validation))
    return spare_memory(needs(estimate_memory(configs, *shape_of(data)), rows, size), compute)


def most_for_training(config: MethodConfig, data: Prepared) -> float:
    """The bytes that a method's training takes if all its members train at once."""
    if not isinstance(config, RunConfig):
        return COPIES_OF_ROWS * data.pool.x.nbytes
    (estimate,) = estimate_memory({config.key: config}, *shape_of(data))
    return config.repeats * sum(estimate.training(data.counts["train"]).values())


def _evaluation(estimates: list[MemoryEstimate], rows: Mapping[str, int]) -> Needs:
    """Evaluation holds all models, and one model's output while it is recorded or calibrated."""
    largest = max(estimates, key=lambda estimate: estimate.models)
    outputs = max(estimate.outputs * estimate.config.method.size for estimate in estimates)
    repeat_results = sum(estimate.config.repeats for estimate in estimates)
    held_out = outputs * (2 * (rows["validation"] + rows["calibration"]) + rows["test"])
    return {
        largest.remedy: sum(estimate.models for estimate in estimates),
        "Lower the shares in data.split, or the methods' samples": (
            held_out + repeat_results * SCORES_OF_A_ROW * rows["test"]
        ),
    }
