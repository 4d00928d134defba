"""`uqstudy sweep`: the study's results at several values of one setting."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from uqstudy.distributions.outputs.gaussian import Point
from uqstudy.errors import SettingError, UserError
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.results import Results
from uqstudy.files.hashes import hash_of
from uqstudy.methods.full_ensemble import FullEnsemble
from uqstudy.methods.sub_ensemble import SubEnsemble
from uqstudy.models.smaller import with_fewer_members
from uqstudy.options import BASE, listed, parse, suggest
from uqstudy.report.sweep_page import (
    SWEEP_PAGE,
    SweepPoint,
    check_sweep_folder,
    swept_methods,
    write_sweep,
)
from uqstudy.study.comparing import planned_lineup
from uqstudy.study.layout import PARAMS, STAGES
from uqstudy.study.planning import check_tune_stage, preflight
from uqstudy.study.run_config import RunConfig
from uqstudy.study.scratch import dvc, scratch_study
from uqstudy.study.settings import Settings, read_params
from uqstudy.study.stored import load_trained
from uqstudy.study.tracking import location
from uqstudy.study.tracking.runs import Run, describe_run, git_commit
from uqstudy.study.yaml_text import round_trip

MAX_VALUES = 50


def sweep(argument: str, output: Path) -> str:
    """Writes the page, the figure and the table, and logs the runs. Returns what to print."""
    if not (PARAMS.is_file() and STAGES.is_file()):
        raise UserError(f"This folder is no study: it has no {PARAMS}. Run the sweep in one.")
    key, values = _parsed(argument)
    params = {_label(value): _with_value(read_params(PARAMS), key, value) for value in values}
    settings = {label: _checked(raw) for label, raw in params.items()}
    check_sweep_folder(output)
    points: list[SweepPoint] = []
    runs: list[Run] = []
    commit = git_commit()
    with scratch_study():
        for label, results in _results(key, params, settings):
            points.append(SweepPoint(label, results))
            runs += [
                _run(key, label, method, results, commit) for method in swept_methods(key, results)
            ]
    points.sort(key=lambda point: list(params).index(point.value))
    page, table = write_sweep(key, points, output)

    return f"{table}\n\n{_logged(runs, page)}\nPage: {output / SWEEP_PAGE}"


def _parsed(argument: str) -> tuple[str, list[Any]]:
    key, _, text = argument.partition("=")
    try:
        values = YAML(typ="safe", pure=True).load(f"[{text}]")
    except YAMLError:
        values = []
    if not (key and values):
        raise UserError(
            f"'{argument}' should be a key and its values, as in methods.sub_ensemble.heads=2,5,10."
        )
    if len(values) > MAX_VALUES:
        raise UserError(f"{key}: a sweep takes up to {MAX_VALUES} values. Leave some out.")
    return key.strip(), values


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _with_value(params: Any, key: str, value: Any) -> Any:
    *path, last = key.split(".")
    if (
        path[:1] == ["methods"]
        and len(path) > 1
        and path[1] not in (known := params.get("methods") or {})
    ):
        raise SettingError(key, f"the study has no method '{path[1]}'. {suggest(path[1], known)}")
    block = params
    for name in path:
        if not isinstance(inner := block.get(name), dict):  # a bare kind, such as `output: mixture`
            block[name] = {"kind": inner} if isinstance(inner, str) else {}
        block = block[name]
    block[last] = value
    return params


def _checked(params: Any) -> Settings:
    settings = parse(Settings, params)
    check_tune_stage(settings)
    preflight(settings)
    return settings


def _results(
    key: str, params: Mapping[str, Any], settings: Mapping[str, Settings]
) -> Iterator[tuple[str, Results]]:
    """Yields each value's results. A method's key concerns it and the base, any other all."""
    method = key.split(".")[1] if key.startswith("methods.") else None
    sizes = _sizes(key, method, settings) if method else {}
    for label in [max(sizes, key=sizes.__getitem__)] if sizes else params:
        keys = [BASE, method] if method else list(settings[label].run_configs())
        round_trip().dump(params[label], PARAMS)
        ran = dvc("repro", "train_base", *(f"train@{method}" for method in keys[1:]))
        names = re.findall(r"Running stage 'train[_@](.*)'", ran)
        print(f"{key}={label}: trained {listed(names) or 'nothing'}", flush=True)
        trained = {name: load_trained(name, lazily=not sizes) for name in keys}
        if not (method and sizes):
            blend = settings[label].blend.enabled and not method
            yield label, compare(planned_lineup(trained), blend=blend, export=BASE)
        for value, size in sizes.items():
            assert method
            smaller = with_fewer_members(trained[method], size, trained[BASE].history)
            yield value, compare(planned_lineup(trained | {method: smaller}), export=BASE)


def _sizes(key: str, method: str, settings: Mapping[str, Settings]) -> dict[str, int]:
    """The values, if they count members of which the first few are an ensemble by themselves."""
    sizes = {}
    for label, changed in settings.items():
        config = changed.run_configs()[method]
        if not (
            isinstance(config, RunConfig) and isinstance(config.method, FullEnsemble | SubEnsemble)
        ):
            return {}
        (count,) = config.method.counts
        # Otherwise something is fitted to all members together.
        separate = config.method.combine == "equal" and not (
            config.weights or isinstance(config.output, Point)
        )
        searched = {"output", "method.combine", f"method.{count}"} & {
            *config.candidates,
            *config.from_recipe,
        }
        if key != f"methods.{method}.{count}" or searched or not separate:
            return {}
        sizes[label] = config.method.size
    return sizes


def _run(key: str, label: str, method: str, results: Results, commit: str) -> Run:
    run = describe_run(method, results)
    name = key.rpartition(".")[2]
    recorded = {f"method.{name}": label} if key == f"methods.{method}.{name}" else {}
    return replace(
        run,
        name=f"{method}, {name}={label}",
        identity=hash_of(run.identity, key, label),
        params=run.params | recorded | {"sweep.key": key, "sweep.value": label},
        origin=run.origin
        | {"sweep": key, "mlflow.source.name": "uqstudy sweep", "mlflow.source.git.commit": commit},
    )


def _logged(runs: list[Run], page: str) -> str:
    from uqstudy.study.tracking.logging import log_runs

    files: dict[str, Any] = {"pages": {SWEEP_PAGE: page}, "artifacts_version": hash_of(page)}
    try:
        added = log_runs([replace(run, **files) for run in runs]).added
    except Exception as error:  # each kind of store and artifact backend raises its own
        return f"Warning: {location.failure(error)}"
    return f"MLflow: {added} new of {len(runs)} runs in {location.store_name()}, tagged sweep."
