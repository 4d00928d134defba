"""What the stages hand each other: their plans, the prepared rows and the trained models."""

from contextlib import nullcontext, suppress
from pathlib import Path

from uqstudy.data.prepared import Prepared
from uqstudy.data.settings import DataSettings
from uqstudy.errors import UserError
from uqstudy.files.cache import folder_for, memo
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.files.hashes import file_hash, hash_of
from uqstudy.files.storage import read_model, read_versioned, write_versioned
from uqstudy.methods import import_method
from uqstudy.models.loading import SavedModel, load
from uqstudy.models.predictor import TrainedMethod
from uqstudy.options import BASE
from uqstudy.runtime.user_code import names_own_code
from uqstudy.study.layout import CHECKPOINTS, MODELS, REFIT, plan_of
from uqstudy.study.memory import memory_to_spare
from uqstudy.study.run_config import MethodConfig, ReferenceConfig, RunConfig, train
from uqstudy.training.executor import Compute, open_executor
from uqstudy.training.history import History

HISTORY_FILE = "training.json"


def planned_config(key: str) -> MethodConfig:
    config = read_versioned(plan_of(f"train/{key}"))["config"]
    if names_own_code(kind := config["method"]["kind"]):
        import_method(kind)
    return RunConfig(**config) if "network" in config else ReferenceConfig(**config)


def planned_data() -> DataSettings:
    return DataSettings(**read_versioned(plan_of("prepare"))["data"])


def train_into(folder: Path, key: str, data: Prepared, base: TrainedMethod | None) -> TrainedMethod:
    """Trains a method by its plan, within the study's memory and with checkpoints, and saves it."""
    compute, inputs = read_model(plan_of("compute"), Compute), _inputs(key, data)
    configs = {own: planned_config(own) for own in read_versioned(plan_of("evaluate"))["methods"]}
    memory, config = memory_to_spare(configs, data, compute), configs[key]
    checkpoints = Checkpoints(folder_for(CHECKPOINTS / key, inputs), compute.checkpoint_seconds)
    with (
        open_executor(compute, memory, checkpoints)
        if isinstance(config, RunConfig)
        else nullcontext() as executor
    ):
        trained = train(config, data, executor, base)
    for repeat, model in enumerate(trained.models):
        model.save(folder / f"repeat_{repeat}")
    for origin, model in enumerate(trained.at_origins):
        model.save(folder / f"origin_{origin}")
    description = {
        "kind": trained.kind,
        "output": trained.output,
        "inputs": inputs,
        "origins": len(trained.at_origins),
    }
    write_versioned(folder / HISTORY_FILE, description | trained.history.model_dump())
    return trained


def load_trained(key: str, folder: Path | None = None, lazily: bool = False) -> TrainedMethod:
    """`lazily` reads each repeat's weights only when they are first used."""
    folder, config = folder or MODELS / key, planned_config(key)
    saved = read_versioned(folder / HISTORY_FILE)
    factory = config.factory() if isinstance(config, RunConfig) else None
    opened = SavedModel if lazily else load
    repeats = [opened(folder / f"repeat_{r}", factory) for r in range(config.repeats)]
    origins = [opened(folder / f"origin_{n}", factory) for n in range(saved["origins"])]
    version = hash_of(file_hash(plan_of(f"train/{key}")), file_hash(folder))
    return TrainedMethod(
        saved["kind"], saved["output"], repeats, History(**saved), version, origins
    )


def current_base(data: Prepared) -> TrainedMethod | None:
    """Returns the saved base, unless it is missing or is of other settings, rows or code."""
    with suppress(UserError):
        if read_versioned(MODELS / BASE / HISTORY_FILE).get("inputs") == _inputs(BASE, data):
            return load_trained(BASE)
    return None


def refitted(key: str, data: Prepared) -> TrainedMethod:
    """Trains a method again on the data of `Prepared.for_refit`.

    The result is kept for as long as the method's own models stay the same, because DVC reruns the
    export after any change to `evaluation`.
    """

    def refit(folder: Path) -> None:
        base = refitted(BASE, data) if before.history.includes_base else None
        print(f"Training {key} again, with the test rows")
        train_into(folder, key, data, base)

    before = load_trained(key, lazily=True)
    return load_trained(key, memo(REFIT / key, [before.version, data.digest], refit))


def _inputs(key: str, data: Prepared) -> str:
    return hash_of(file_hash(plan_of(f"train/{key}")), data.digest)
