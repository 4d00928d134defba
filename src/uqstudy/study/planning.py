"""Checks that a study's settings work together, and works out what each stage depends on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from uqstudy.data.embedding import embed
from uqstudy.data.encoders.cache import FeatureCache
from uqstudy.data.encoders.files import checksum, find_encoder
from uqstudy.data.images.preparing import image_classes
from uqstudy.data.prepared import PARTS
from uqstudy.data.preparing import prepare
from uqstudy.data.shifts import with_shifts
from uqstudy.data.sources import read_source, tables_of
from uqstudy.distributions.target import Target
from uqstudy.errors import SettingError
from uqstudy.evaluation.own_metrics import imported
from uqstudy.files.hashes import code_hash, file_hash, hash_of, user_code_files
from uqstudy.models.references.estimator import Estimator
from uqstudy.models.references.naive import NEEDS_A_TIME, Naive
from uqstudy.models.references.reference import Reference
from uqstudy.models.shapes import shape_of
from uqstudy.networks.custom import Custom, check_factory
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import BASE
from uqstudy.runtime.hardware import choose_device
from uqstudy.runtime.user_code import file_of, names_user_code
from uqstudy.study.export_checks import check_export
from uqstudy.study.layout import RAW, STAGES, TUNED
from uqstudy.study.memory import estimate_memory, needs, spare_memory
from uqstudy.study.run_config import MethodConfig, ReferenceConfig, RunConfig, errors_under_key
from uqstudy.study.settings import Settings
from uqstudy.study.tuning.candidates import listed_candidates
from uqstudy.training.compute import Compute
from uqstudy.training.opening import check_executor


def preflight(settings: Settings) -> list[str]:
    """Raises if the study cannot run. Returns notes on methods that reach part of a network."""
    _check_files(settings)
    data = settings.data
    data.check_structure()
    if settings.recipe_config().weights and not (data.test_path or data.is_generated):
        raise SettingError(
            "network.weights",
            "a network's own training rows would flatter it, and void its guarantees. Name rows "
            "that it has not seen in data.test_path, with your own table or images.",
        )
    if data.encoder:
        find_encoder(data.encoder, data.encoder_revision, "images" if data.of_images else "text")
    target, inputs = _placeholder_shapes(settings, exact=isinstance(settings.network, Custom))
    evaluation = settings.evaluation
    if (
        evaluation.named_columns
        or evaluation.depends_on_classes(data.known_task())
        or data.task == "labels"
    ):
        _check_names(settings)
    imported(evaluation.metrics)
    _check_shifts(settings)
    notes = check_study(settings, target, inputs)
    check_export(settings, target, inputs)
    check_executor(settings.compute)
    return notes


def check_study(settings: Settings, target: Target, inputs: InputSpec) -> list[str]:
    """Tries every method, and every candidate that is listed, on inputs of this shape."""
    configs = settings.run_configs()
    timed = settings.data.time and settings.data.split.folds and not target.classes
    for key, config in configs.items():
        if isinstance(config.method, Naive) and not timed:
            raise SettingError(f"methods.{key}", f"{NEEDS_A_TIME} Remove it.")
    for key, config in [(BASE, settings.recipe_config()), *configs.items()]:
        for values in listed_candidates(config):
            changed = {key: config.with_values(values)} | {
                other: config.with_values(values)
                for other, config in configs.items()
                if key == BASE and set(values) <= set(config.from_recipe)
            }
            _check_methods({BASE: configs[BASE]} | changed, target, inputs, settings.compute)
    return _check_methods(configs, target, inputs, settings.compute)


def check_tune_stage(settings: Settings) -> None:
    """A method's own settings are searched in its own stage, and only the recipe needs this one."""
    searched = list(settings.recipe_config().candidates)
    if searched and STAGES.is_file() and TUNED.as_posix().encode() not in STAGES.read_bytes():
        with errors_under_key(BASE):
            problem = f"asks for tuning, and {STAGES} has no tune stage. Run `uqstudy upgrade`."
            raise SettingError(searched[0], problem)


def _check_methods(
    configs: Mapping[str, MethodConfig], target: Target, inputs: InputSpec, compute: Compute
) -> list[str]:
    """Returns the notes of `preflight`."""
    networks = {key: config for key, config in configs.items() if isinstance(config, RunConfig)}
    factory = networks[BASE].factory()
    specs = {}
    for key, reference in configs.items():
        if isinstance(reference, ReferenceConfig):
            with errors_under_key(key):
                _check_reference(reference.method, target, len(inputs.shape) > 1)
    for key, config in networks.items():
        with errors_under_key(key):
            config.training.check_inputs(inputs)
            specs[key] = config.spec(target, inputs)
            if factory:
                width = specs[key].width
                trained = config.pretrained()
                check_factory(trained or factory, inputs, width, bool(trained))
    # Without its rows, this is the least that the study needs.
    estimates = estimate_memory(configs, target, inputs)
    spare_memory(needs(estimates, dict.fromkeys(PARTS, 1), 0), compute)
    notes = []
    for key, spec in specs.items():
        with errors_under_key(key):
            spec.untrained(factory)
            notes += spec.notes(factory) if factory else []
    return notes


def _check_names(settings: Settings) -> None:
    """Reads the data, to check the classes and columns that `evaluation` names."""
    data = settings.data
    evaluation = settings.evaluation
    if data.of_images:
        evaluation.check_columns(None, "")
        evaluation.check_classes(image_classes(data))
        return
    source = read_source(data)
    for table in tables_of(source, data):
        evaluation.check_columns(table, source.target)
    evaluation.check_classes(source.classes, source.task)


def _check_shifts(settings: Settings) -> None:
    """Reads each file and calls each function, as evaluation will."""
    if shifts := settings.evaluation.shifts:
        if settings.data.encoder:  # on the device on which the next stage would
            embed(settings.data, str(choose_device(settings.compute.device)))
        with_shifts(prepare(settings.data, settings.seed), shifts, settings.data)


def _check_reference(method: Reference, target: Target, images: bool) -> None:
    if images:
        problem = f"{method.kind} cannot learn from raw images. Remove it, or set data.encoder."
        raise SettingError("kind", problem)
    if isinstance(method, Estimator):
        method.build(target.parts[0] if target.parts else target)


def _check_files(settings: Settings) -> None:
    if not (settings.data.split.test or settings.data.test_path):
        raise SettingError(
            "data.split.test", "should be greater than 0: the report needs test rows."
        )
    kind, exists = ("folder", Path.is_dir) if settings.data.of_images else ("file", Path.exists)
    for key, path in settings.data.files().items():
        if not exists(Path(path)):
            problem = f"there is no {kind} {path}. Check the path, or fetch it with `dvc pull`."
            raise SettingError(f"data.{key}", problem)


def _placeholder_shapes(settings: Settings, exact: bool) -> tuple[Target, InputSpec]:
    """Returns a target and inputs to try the networks on.

    The data is read only if its `exact` shape is needed or the task is unknown, as reading is slow.
    """
    data = settings.data
    task = settings.data.known_task()
    if data.of_images and data.encoder:
        width = FeatureCache(data).encoder.width if exact else 1
        return Target(classes=2), InputSpec(shape=[width])
    if data.of_images:
        return Target(classes=2), InputSpec(shape=[data.channels, data.image_size, data.image_size])
    if exact or task is None or len(data.targets) > 1:
        return shape_of(prepare(data, settings.seed))
    classes = range(2) if task == "classification" else None
    return Target.of(task, torch.arange(9), classes), InputSpec(shape=[1])


def code_of_stages() -> dict[str, str]:
    """The hash of uqstudy's code in each stage that has a plan."""
    stages = "embed", "prepare", "tune", "train", "evaluate", "plot", "export"
    return {stage: code_hash(f"study.stages.{stage}") for stage in stages}


def plans(settings: Settings, code: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Returns the content of each file in `build/plan`, by its name there.

    `code` is the result of `code_of_stages`.
    """
    data = settings.data
    run_configs = settings.run_configs()
    recipe = settings.recipe_config()
    files = [Path(path) for path in data.files().values()]
    unwatched = [file_hash(path) for path in files if not path.is_relative_to(RAW)]
    if data.encoder and Path(data.encoder).is_dir():
        unwatched.append(checksum(Path(data.encoder)))
    of_shifts = list(map(file_hash, _files_of_shifts(settings)))
    stages: dict[str, dict[str, Any]] = {
        "embed": {"data": data.model_dump(exclude={"split"}), "files": unwatched},
        "prepare": {
            "data": data.model_dump(),
            "seed": settings.seed,
            "files": unwatched,
            "unseen_only": bool(recipe.weights and data.test_path),
        },
        "tune": _training(recipe) if recipe.candidates else {"config": None},
        **{f"train/{key}": _training(config) for key, config in run_configs.items()},
        "evaluate": {
            "methods": list(run_configs),
            "seed": settings.seed,
            "evaluation": settings.evaluation.model_dump(),
            # The prepared rows do not show an edit to a column that is no input.
            "files": [
                *map(file_hash, files if settings.evaluation.named_columns else []),
                *of_shifts,
            ],
            "blend": settings.blend.enabled,
            "export": settings.export.method,
            "student": settings.export.student,
            # The report gives the export's own thresholds.
            "refit": settings.export.refit
            and bool(settings.evaluation.max_error or settings.evaluation.min_recall),
        },
        "plot": {"refit": settings.export.refit},
        "export": {"refit": settings.export.refit, "onnx": settings.export.onnx},
    }
    for key, config in run_configs.items() if of_shifts else ():
        if isinstance(config.method, Estimator):  # which is not stored, and answers as it trains
            stages[f"train/{key}"] |= {"shifts": settings.evaluation.shifts, "files": of_shifts}
    if files_of_metrics := _code_of_metrics(settings):
        code = code | {"evaluate": hash_of(code["evaluate"], *map(file_hash, files_of_metrics))}
    with_code = {
        name: {"code": code[name.partition("/")[0]], **content} for name, content in stages.items()
    }
    for key, config in run_configs.items():
        if config.from_recipe:
            with_code[f"train/{key}"]["recipe"] = hash_of(with_code["tune"])
    # No stage depends on these two.
    return with_code | {n: getattr(settings, n).model_dump() for n in ("compute", "tracking")}


def files_read(settings: Settings) -> list[str | Path]:
    """The user's files and folders that `plans` and `preflight` may read."""
    paths: list[str | Path | None] = [*settings.data.files().values(), settings.data.encoder]
    for config in settings.run_configs().values():
        paths += [*_user_code(config), config.weights if isinstance(config, RunConfig) else None]
    paths += [*_code_of_metrics(settings), *_files_of_shifts(settings)]
    return list(dict.fromkeys(filter(None, paths)))


def _training(config: MethodConfig) -> dict[str, Any]:
    hashes = list(map(file_hash, _user_code(config)))
    if isinstance(config, RunConfig) and config.weights:
        hashes.append(file_hash(config.weights))
    return {"config": config.model_dump(), "own_code": hashes}


def _code_of_metrics(settings: Settings) -> list[Path]:
    files = (file_of(metric.function) for metric in settings.evaluation.metrics.values())
    return [file for named in files for file in user_code_files(named)]


def _files_of_shifts(settings: Settings) -> list[Path]:
    return [
        file
        for origin in settings.evaluation.shifts.values()
        for file in (
            user_code_files(file_of(origin)) if names_user_code(origin) else [Path(origin)]
        )
    ]


def _user_code(config: MethodConfig) -> list[Path]:
    return [file for named_file in config.user_files for file in user_code_files(named_file)]
