"""Estimates the rest of a run, from the plans and from what the stages have stored so far."""

from uqstudy.data.prepared import Prepared
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.options import BASE
from uqstudy.runtime.hardware import choose_device
from uqstudy.runtime.workers import Workers
from uqstudy.study.layout import PREPARED, plan_of
from uqstudy.study.run_config import RunConfig
from uqstudy.study.stored import is_trained, planned_config, planned_data, saved_recipe
from uqstudy.study.timing.duration import Schedule, in_words
from uqstudy.study.timing.work import Size
from uqstudy.training.executor import Compute
from uqstudy.training.history import chosen_values


def time_left(stage: str) -> str | None:
    """From the start of this stage. DVC will skip the methods whose models are up to date.

    Nothing is known of the speed of a GPU or a cluster.
    """
    compute = read_model(plan_of("compute"), Compute)
    if compute.address or choose_device(compute.device).type != "cpu":
        return None
    data, source = Prepared.load(PREPARED), planned_data()
    methods = {key: planned_config(key) for key in read_versioned(plan_of("evaluate"))["methods"]}
    if trials := saved_recipe(data):
        recipe = chosen_values(trials)
        methods = {
            key: config.with_values({name: recipe[name] for name in config.from_recipe})
            for key, config in methods.items()
        }
    searched = read_versioned(plan_of("tune"))["config"] or methods[BASE].model_dump()
    schedule = Schedule(
        RunConfig(**searched),
        methods,
        source.split,
        read_versioned(plan_of("export"))["refit"],
        Workers.of(compute.workers).count or 1,
    )
    seconds = schedule.seconds(Size.of(data, bool(source.test_path)))
    skipped = {f"train/{key}" for key in methods if is_trained(key, data)} - {stage}
    stages = list(seconds)
    return in_words(sum(seconds[s] for s in stages[stages.index(stage) :] if s not in skipped))
