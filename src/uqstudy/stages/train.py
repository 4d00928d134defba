"""Trains all repeats of one method."""

from uqstudy.compute.executors import open_executor
from uqstudy.compute.settings import Compute
from uqstudy.config.reserved import BASE
from uqstudy.data.prepared import Prepared
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.study.layout import CHECKPOINTS, PREPARED, plan_of
from uqstudy.study.memory import estimate_memory, needs, spare_memory
from uqstudy.study.run_config import errors_under_key, shape_of
from uqstudy.study.trained import load_trained, planned_config, save_trained


def main(key: str) -> None:
    config, data = planned_config(key), Prepared.load(PREPARED)
    compute = read_model(plan_of("compute"), Compute)
    room = _memory_to_spare(data, compute)
    reusable = key != BASE and config.starts_from(planned_config(BASE))
    base = load_trained(BASE, config.repeats) if reusable else None
    work = [read_versioned(plan_of(f"train/{key}")), data.digest]
    checkpoints = Checkpoints.keyed(CHECKPOINTS / "train" / key, work, compute.checkpoint_seconds)
    with open_executor(compute, room, checkpoints) as executor, errors_under_key(key):
        trained = config.fit(data, executor, base)
    save_trained(key, trained)
    print(f"Trained {key}: {trained.history.seconds / config.repeats:.2f} s for each repeat")


def _memory_to_spare(data: Prepared, compute: Compute) -> float:
    """Checks the whole study against the memory budget, and returns the bytes to spare."""
    run_configs = {
        key: planned_config(key) for key in read_versioned(plan_of("evaluate"))["methods"]
    }
    estimates = estimate_memory(run_configs, *shape_of(data))
    # Images stay on disk.
    size = sum(part.x.nbytes for part in data.parts.values() if part.x.ndim == 2)
    return spare_memory(needs(estimates, data.rows, size), compute)
