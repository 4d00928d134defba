"""Validates `params.yaml`, and writes for each stage the settings and code that it depends on."""

from pathlib import Path
from typing import Any

from uqstudy.files.fingerprint import code_fingerprint, file_fingerprint
from uqstudy.files.storage import write_versioned
from uqstudy.networks.custom import Custom
from uqstudy.study.layout import PARAMS, RAW, plan_of
from uqstudy.study.preflight import preflight
from uqstudy.study.settings import read_settings


def main() -> None:
    settings = read_settings(PARAMS)
    preflight(settings)
    run_configs = {key: config.model_dump() for key, config in settings.run_configs().items()}
    files = (Path(path) for path in settings.data.files().values())
    unwatched = [file_fingerprint(path) for path in files if not path.is_relative_to(RAW)]
    _plan("prepare", data=settings.data.model_dump(), seed=settings.seed, files=unwatched)
    own_code = (
        file_fingerprint(settings.network.file) if isinstance(settings.network, Custom) else None
    )
    for key, config in run_configs.items():
        _plan(f"train/{key}", config=config, own_code=own_code)
    _plan(
        "evaluate",
        methods=list(run_configs),
        repeats=settings.repeats,
        seed=settings.seed,
        evaluation=settings.evaluation.model_dump(),
    )
    _plan("plot")
    _plan("export", method=settings.export.method)
    write_versioned(plan_of("compute"), settings.compute.model_dump())  # no stage depends on it
    RAW.mkdir(parents=True, exist_ok=True)  # `prepare` depends on it, for built-in data too


def _plan(name: str, **content: Any) -> None:
    stage = name.partition("/")[0]
    write_versioned(plan_of(name), {"code": code_fingerprint(stage), **content})
