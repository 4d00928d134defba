"""Validates `params.yaml`, and writes for each stage the settings and code that it depends on."""

from pathlib import Path
from typing import Any

from uqstudy.data.encoders.files import checksum
from uqstudy.files.fingerprint import code_fingerprint, file_fingerprint, source_fingerprint
from uqstudy.files.storage import write_versioned
from uqstudy.study.layout import PARAMS, RAW, plan_of
from uqstudy.study.preflight import preflight
from uqstudy.study.run_config import RunConfig
from uqstudy.study.settings import read_settings
from uqstudy.study.source import named_columns


def main() -> None:
    settings = read_settings(PARAMS)
    preflight(settings)
    run_configs = settings.run_configs()
    files = [Path(path) for path in settings.data.files().values()]
    reads_columns = settings.data.time or named_columns(settings.evaluation)
    unwatched = [file_fingerprint(path) for path in files if not path.is_relative_to(RAW)]
    if (encoder := settings.data.encoder) and Path(encoder).is_dir():
        unwatched.append(checksum(Path(encoder)))
    _plan("embed", data=settings.data.model_dump(exclude={"split"}), files=unwatched)
    _plan("prepare", data=settings.data.model_dump(), seed=settings.seed, files=unwatched)
    for key, config in run_configs.items():
        own_code = [source_fingerprint(file) for file in config.own_files]
        if isinstance(config, RunConfig) and config.weights:
            own_code.append(file_fingerprint(config.weights))
        _plan(f"train/{key}", config=config.model_dump(), own_code=own_code)
    _plan(
        "evaluate",
        methods=list(run_configs),
        seed=settings.seed,
        evaluation=settings.evaluation.model_dump(),
        # The prepared rows do not show an edit to a column that is no input.
        files=[file_fingerprint(path) for path in files] if reads_columns else [],
        blend=settings.blend.enabled,
        export=settings.export.method,
    )
    _plan("plot", refit=settings.export.refit)
    _plan("export", refit=settings.export.refit)
    write_versioned(plan_of("compute"), settings.compute.model_dump())  # no stage depends on it
    RAW.mkdir(parents=True, exist_ok=True)  # `prepare` depends on it, for built-in data too


def _plan(name: str, **content: Any) -> None:
    stage = name.partition("/")[0]
    write_versioned(plan_of(name), {"code": code_fingerprint(stage), **content})
