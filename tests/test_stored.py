"""What was saved in each format version still opens, and gives the answers that it gave then.

Never rewrite a folder under `stored`. A new format version adds one.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from studies import Study

import uqstudy
from uqstudy.runtime.quiet_mlflow import mlflow
from uqstudy.study.settings import read_settings

STORED = Path(__file__).with_name("stored")


def stored(pattern):
    return [pytest.param(path, id=path.parent.name) for path in sorted(STORED.glob(pattern))]


@pytest.mark.parametrize("answers", stored("*/models/*/answers.json"))
def test_models(answers):
    then = json.loads(answers.read_text())
    predictive = uqstudy.load(answers.parent).predict(then["x"])
    assert predictive.log_prob(torch.tensor(then["y"])).tolist() == pytest.approx(
        then["log_prob"], rel=1e-4
    )


def assert_scores_as_then(predict, scored):
    rows = pd.read_csv(scored.with_name("rows.csv"), dtype=str, keep_default_na=False)
    then = pd.read_csv(scored, dtype={"customer_id": str})
    pd.testing.assert_frame_equal(predict(rows), then, check_dtype=False, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("scored", stored("*/*/scored.csv"))
def test_exports(scored):
    folder = next(scored.parent.rglob("card.json")).parents[2]
    assert_scores_as_then(uqstudy.load_export(folder).predict, scored)


@pytest.mark.parametrize("description", stored("*/*/MLmodel"))
def test_exports_through_mlflow(description):
    model = mlflow.pyfunc.load_model(str(description.parent))
    assert_scores_as_then(model.predict, description.with_name("scored.csv"))


@pytest.mark.parametrize("params", stored("*/*/params.yaml"))
def test_settings(params):
    saved = params.with_name("data") / "model/model.json"
    configs = read_settings(params).run_configs()
    method = json.loads(saved.read_text())["method"] if saved.exists() else {"kind": "swag"}
    assert method.items() <= configs["swag"].method.model_dump().items()


@pytest.mark.parametrize("pipeline", stored("*/study/dvc.yaml"))
def test_a_study_runs_and_gives_its_metrics(pipeline, tmp_path):
    study = Study.at(shutil.copytree(pipeline.parent, tmp_path / "study"))
    then = study.json("reports/metrics.json")
    study.run("git", "init")
    study.run("dvc", "init")
    assert "train@swag" in study.repro()
    now = study.json("reports/metrics.json")
    for key, metrics in then.items():
        del metrics["train_seconds"], metrics["latency_ms"]
        assert {name: now[key][name] for name in metrics} == pytest.approx(metrics, rel=1e-3)
    rows = pd.DataFrame(
        {"income": [1], "größe": [1.7], "joined": [None], "city": "", "churned": ""}
    )
    assert uqstudy.load_export(study.folder / "export").predict(rows)["sd"].item() > 0
