"""What each method's run holds, from the study's finished files."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from uqstudy.evaluation.results import Results
from uqstudy.files.hashes import file_hash, hash_of
from uqstudy.files.storage import read_versioned
from uqstudy.options import BLEND
from uqstudy.report.document import page_without_rows
from uqstudy.study.layout import EXPORT, PAGE, PREDICTIONS, REPORTS, plan_of
from uqstudy.training.history import LossCurve

MAX_VALUE = 6000  # MLflow's limit on a parameter


@dataclass(frozen=True)
class Run:
    name: str
    identity: str  # a hash of the settings, data and code that decide its results
    artifacts_version: str  # changes whenever the report or the export does
    params: dict[str, str]
    origin: dict[str, str]  # tags that stay as first logged
    current_tags: dict[str, str]  # tags that follow the latest comparison
    metrics: dict[str, float]
    curves: dict[str, list[float]]
    settings: str  # as YAML
    artifacts: list[Path]  # files and folders, logged under their paths in the study
    page: str  # the report
    export_hash: str | None  # None unless this method is the exported one


def describe_runs(results: Results) -> list[Run]:
    exported = results.exported
    data, evaluation = (read_versioned(plan_of(stage)) for stage in ("prepare", "evaluate"))
    report, origin = file_hash(PAGE), _origin(results)
    reports = [path for path in sorted(REPORTS.iterdir()) if path not in (PREDICTIONS, PAGE)]
    rows, page = read_versioned(plan_of("tracking"))["rows"], PAGE.read_text("utf-8")
    runs = []
    for key, method in results.methods.items():
        training = _training_plan(key, results)
        settings = training["config"] | {
            "data": data["data"],
            "evaluation": evaluation["evaluation"],
        }
        settings = {
            name: own for name, own in settings.items() if name not in ("key", "reuses_base")
        }
        settings["output"] = settings.get("output") or {"kind": method.output}
        decisive = results.data.digest, training, evaluation["code"], evaluation["files"]
        runs.append(
            Run(
                name=key,
                identity=hash_of(key, settings, decisive),
                artifacts_version=f"{report}-{key == exported}-{rows}",
                params=_flattened(settings),
                origin=origin,
                current_tags={"recommended": str(key == results.selection.method).lower()},
                metrics=method.means | {"validation_nll_calibrated": method.validation_nll},
                curves=_curves(method.curves),
                settings=yaml.safe_dump(settings, allow_unicode=True, sort_keys=False),
                artifacts=[*reports, *([PREDICTIONS] if rows and key == exported else [])],
                page=page if rows else page_without_rows(page),
                export_hash=file_hash(EXPORT / "data") if key == exported else None,
            )
        )
    return runs


def _training_plan(key: str, results: Results) -> dict[str, Any]:
    """The blend is not trained. Its results are decided by its weights and its parts' plans."""
    if results.methods[key].kind != BLEND:
        return read_versioned(plan_of(f"train/{key}"))
    weights = {part.method: round(part.weight, 4) for part in results.blend}
    parts = [_training_plan(part, results) for part in weights]
    return {"config": {"method": {"kind": BLEND, "weights": weights}}, "parts": parts}


def _origin(results: Results) -> dict[str, str]:
    # A `--temp` copy's own commit is a throwaway one.
    commit = os.environ.get("DVC_EXP_BASELINE_REV") or _git_commit()
    tags = {
        "mlflow.source.name": "dvc repro",
        "mlflow.source.type": "LOCAL",
        "mlflow.source.git.commit": commit,
        "data": results.data.description,
        "data_hash": results.data.digest,
        "dvc_experiment": os.environ.get("DVC_EXP_NAME"),
    }
    return {name: value for name, value in tags.items() if value}


def _git_commit() -> str:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _curves(phases: list[LossCurve]) -> dict[str, list[float]]:
    return {
        "train_loss": [loss for phase in phases for loss in phase.train],
        "validation_loss": [loss for phase in phases for loss in phase.validation],
    }


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        # Column names stay in a value: MLflow allows few characters in a key.
        if isinstance(value, dict) and key != "columns":
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value not in (None, {}):
            flat[prefix + key] = str(value)[:MAX_VALUE]
    return flat
