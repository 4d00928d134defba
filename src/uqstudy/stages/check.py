"""Validates `params.yaml`, and writes for each stage the settings and code that it depends on."""

from typing import Any

from uqstudy.errors import UserError
from uqstudy.files.export_folder import foreign_files
from uqstudy.files.fingerprint import file_fingerprint
from uqstudy.files.last_run import LastRun
from uqstudy.files.storage import write_versioned
from uqstudy.runtime.garbage import without_garbage_collection
from uqstudy.study.layout import CACHE, EXPORT, PARAMS, RAW, plan_of


def main() -> None:
    if foreign := foreign_files(EXPORT):
        raise UserError(
            f"{EXPORT / foreign[0]} is no part of the export, and DVC would delete it along with "
            f"the old export. Move it out of {EXPORT}."
        )
    last = LastRun(CACHE / "check.json", file_fingerprint(PARAMS) if PARAMS.is_file() else "")
    notes, plans = last.result() or _check(last)
    for note in notes:
        print(f"Note: {note}")
    for name, content in plans.items():  # DVC has deleted them, even if nothing changed
        write_versioned(plan_of(name), content)
    RAW.mkdir(parents=True, exist_ok=True)  # `prepare` depends on it, for built-in data too


def _check(last: LastRun) -> tuple[list[str], dict[str, Any]]:
    with without_garbage_collection():
        from uqstudy.study.planning import files_read, plans
        from uqstudy.study.preflight import preflight
        from uqstudy.study.settings import read_settings

    settings = read_settings(PARAMS)
    watched = last.watch(files_read(settings))
    result = preflight(settings), plans(settings)
    last.save(watched, result)
    return result
