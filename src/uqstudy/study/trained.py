"""A method's folder under `models`: a model for each repeat, and what training cost."""

from uqstudy.files.storage import read_versioned, write_versioned
from uqstudy.models.loading import load
from uqstudy.models.predictor import TrainedMethod
from uqstudy.study.layout import MODELS, plan_of
from uqstudy.study.run_config import RunConfig
from uqstudy.training.history import History


def planned_config(key: str) -> RunConfig:
    return RunConfig(**read_versioned(plan_of(f"train/{key}"))["config"])


def save_trained(key: str, trained: TrainedMethod) -> None:
    for repeat, model in enumerate(trained.models):
        model.save(MODELS / key / f"repeat_{repeat}")
    description = {"kind": trained.kind, "output": trained.output}
    write_versioned(MODELS / key / "training.json", description | trained.history.model_dump())


def load_trained(key: str, repeats: int) -> TrainedMethod:
    factory = planned_config(key).factory()
    models = [load(MODELS / key / f"repeat_{repeat}", factory) for repeat in range(repeats)]
    saved = read_versioned(MODELS / key / "training.json")
    return TrainedMethod(saved["kind"], saved["output"], models, History(**saved))
