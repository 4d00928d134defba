"""A method's folder under `models`: a model for each repeat, and what training cost."""

from uqstudy.core.fitting import Fitted
from uqstudy.core.model import load
from uqstudy.core.training.record import Record
from uqstudy.storage import read_model, read_versioned, write_versioned
from uqstudy.study.layout import MODELS, plan_of
from uqstudy.study.recipe import Recipe


def planned_recipe(key: str) -> Recipe:
    return Recipe(**read_versioned(plan_of(f"train/{key}"))["recipe"])


def save_trained(key: str, fitted: Fitted) -> None:
    for repeat, model in enumerate(fitted.models):
        model.save(MODELS / key / f"repeat_{repeat}")
    write_versioned(MODELS / key / "training.json", fitted.record.model_dump())


def load_trained(key: str, repeats: int) -> Fitted:
    factory = planned_recipe(key).factory()
    models = [load(MODELS / key / f"repeat_{repeat}", factory) for repeat in range(repeats)]
    return Fitted(models, read_model(MODELS / key / "training.json", Record))
