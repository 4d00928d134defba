"""Every way to use an export gives the evaluation's numbers."""

import json
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from urllib.request import Request

import numpy as np
import pandas as pd
import pytest
from customers import customers, save_clean, save_german
from studies import LOOPBACK, Study, mlflow_server

import uqstudy
from uqstudy.cli import main
from uqstudy.data.tables import header
from uqstudy.runtime.quiet_mlflow import mlflow

NEW = customers(300, seed=1)
TEXT = dict.fromkeys(["customer_id", "prediction"], str)
assert NEW["income"][:20].isna().any()
BY_RUN = """
runs = mlflow.search_runs(experiment_names=["uqstudy"])
run_id = next(run for run in runs.run_id if mlflow.MlflowClient().list_artifacts(run, "export"))
mlflow.register_model(f"runs:/{run_id}/export", "mine")
mine = mlflow.pyfunc.load_model("models:/mine/1").predict(rows)
"""


def exported(root, target):
    files = save_german(customers(), root / "train.csv"), save_clean(NEW, root / "test.csv")
    study = Study(root / "study", "--data", files[0], "--test-data", files[1], "--target", target)
    study.set(repeats=1, training__epochs=20, methods={"swag": {"samples": 4, "epochs": 3}})
    study.set(data__split={"calibration": 0.1}, blend__enabled=False)
    study.set(export__method="swag", evaluation__max_error=0.3)
    study.stages("check", "prepare", "train base", "train swag", "evaluate", "export")
    study.export = shutil.copytree(study.folder / "export", root / "else where")
    return study


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("classes"), "churned")


@pytest.fixture(scope="module")
def height(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("values"), "größe")


def predict(study, source):
    main(["predict", str(study.export), str(source), "-o", str(source.with_name("scored.csv"))])
    return pd.read_csv(source.with_name("scored.csv"), dtype=TEXT)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other, check_dtype=False, rtol=1e-4, atol=1e-6)


def test_classes_get_the_evaluations_numbers(churn, tmp_path):
    scored = predict(churn, save_clean(NEW.drop(columns="churned"), tmp_path / "new.csv"))
    metrics, truth = churn.json("reports/metrics.json")["swag"], NEW["churned"]
    assert scored["customer_id"].tolist() == NEW["customer_id"].tolist()
    ours = {
        "nll_calibrated": -np.log(scored["p_yes"].where(truth == "yes", scored["p_no"])),
        "accuracy_calibrated": scored["prediction"] == truth,
        "epistemic_calibrated": scored["epistemic"],
        "coverage_calibrated": [
            t in json.loads(s) for t, s in zip(truth, scored["prediction_set"], strict=True)
        ],
        "accepted_share": scored["accepted"],
    }
    assert {k: np.mean(v) for k, v in ours.items()} == pytest.approx({k: metrics[k] for k in ours})


def test_real_targets_get_the_evaluations_numbers(height, tmp_path):
    scored, y = predict(height, save_clean(NEW, tmp_path / "new.csv")), NEW["größe"]
    metrics = height.json("reports/metrics.json")["swag"]
    assert ((scored["mean"] - y) ** 2).mean() ** 0.5 == pytest.approx(metrics["rmse"])
    assert y.between(scored["lower"], scored["upper"]).mean() == metrics["coverage_calibrated"]
    assert (scored["upper"] - scored["lower"]).mean() == pytest.approx(
        metrics["interval_width_calibrated"]
    )
    assert np.allclose(np.hypot(scored["aleatoric_sd"], scored["epistemic_sd"]), scored["sd"])


@pytest.mark.parametrize("rows", [1, 2, 300])
def test_a_german_file_in_any_column_order_and_in_chunks(churn, rows, tmp_path, monkeypatch):
    expected = predict(churn, save_clean(NEW, tmp_path / "clean.csv"))[:rows]
    monkeypatch.setattr(header, "CELLS_PER_CHUNK", 100)
    shuffled = NEW[NEW.columns[::-1]][:rows].rename(columns={"city": "CITY"})
    assert_same(predict(churn, save_german(shuffled, tmp_path / "german.csv")), expected)


@pytest.mark.parametrize("name", ["churn", "height"])
def test_python_and_pyfunc(name, request, tmp_path):
    study = request.getfixturevalue(name)
    expected = predict(study, save_clean(NEW, tmp_path / "new.csv"))
    assert_same(uqstudy.load_export(study.export).predict(NEW), expected)
    assert_same(mlflow.pyfunc.load_model(str(study.export)).predict(NEW), expected)
    assert not {".pkl", ".pt", ".pth", ".py"} & {path.suffix for path in study.export.rglob("*")}


def test_the_docs_example_loads_and_registers_the_export(churn):
    churn.stages("plot")
    churn.run("python", "pipeline/track.py")
    save_clean(NEW[:5], churn.folder / "new.csv")
    page = Path(__file__).parents[2].joinpath("docs/shipping.md").read_text("utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("churn@", "study@")
    script += BY_RUN
    script += "print([own['p_yes'].tolist() for own in (scored, through_mlflow, registered, mine)])"
    answers = json.loads(churn.run("python", "-c", script).splitlines()[-1])
    expected = uqstudy.load_export(churn.export).predict(NEW[:5])["p_yes"].tolist()
    assert answers == [pytest.approx(expected)] * 4


def test_served_over_http(churn, tmp_path):
    expected = predict(churn, save_clean(NEW[:20], tmp_path / "new.csv"))
    records = json.loads(NEW[:20].drop(columns="churned").to_json(orient="records"))
    serve = ("models", "serve", "-m", str(churn.export), "--env-manager", "local")
    with mlflow_server(tmp_path, *serve) as address:

        def ask(rows):
            body = json.dumps({"dataframe_records": rows}).encode()
            request = Request(f"{address}/invocations", body, {"Content-Type": "application/json"})
            return pd.DataFrame(json.load(LOOPBACK.open(request))["predictions"])

        assert_same(ask(records), expected)
        assert_same(pd.concat([ask([row]) for row in records], ignore_index=True), expected)


def test_data_unlike_the_training_rows_is_warned_of(height, tmp_path, capsys):
    predict(height, save_clean(NEW, tmp_path / "new.csv"))
    assert "Warning" not in capsys.readouterr().out
    predict(height, save_clean(NEW.assign(city="Paris", income=90_000), tmp_path / "new.csv"))
    output = capsys.readouterr().out
    assert "100% of the rows are unfamiliar" in output
    assert "100% of the rows have a rare or unseen category in 'city'" in output
    assert "100% of the rows have a far-off value in 'income'" in output


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (NEW.drop(columns="city"), "new.csv lacks 1 of the model's columns: 'city'"),
        (NEW.assign(income=[*NEW["income"][:-1], "lots"]), "row 301, column 'income': 'lots'"),
    ],
)
def test_a_failure_leaves_the_earlier_output(churn, frame, message, tmp_path, monkeypatch):
    monkeypatch.setattr(header, "CELLS_PER_CHUNK", 100)
    (tmp_path / "scored.csv").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        predict(churn, save_clean(frame, tmp_path / "new.csv"))
    assert (tmp_path / "scored.csv").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["card.json", "model.json", "weights.safetensors"])
def test_a_damaged_export_is_named(churn, name, tmp_path):
    file = shutil.copytree(churn.export, tmp_path / "export") / "data/model" / name
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(uqstudy.UserError, match=f"{name} is damaged"):
        uqstudy.load_export(tmp_path / "export")


@pytest.mark.parametrize("name", ["card.json", "model.json", "weights.safetensors", "files.json"])
def test_a_file_of_another_export_is_refused(churn, name, tmp_path):
    rows, mixed = (
        save_clean(NEW, tmp_path / "new.csv"),
        shutil.copytree(churn.export, tmp_path / "mixed"),
    )
    model = uqstudy.UQClassifier(
        "base", training={"epochs": 1}, evaluation={"max_latency_ms": 1e-6}
    ).fit(NEW.drop(columns="churned"), NEW["churned"])
    model.save(tmp_path / "other")
    shutil.copy(tmp_path / "other/data/model" / name, mixed / "data/model")
    with pytest.raises(SystemExit, match="is damaged, changed or from elsewhere"):
        main(["predict", str(mixed), str(rows), "-o", str(tmp_path / "scored.csv")])


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("card.json", '"coverage": 0.9', '"coverage": 0.8', "card.json is damaged, changed"),
        ("notes.txt", "", "mine", "notes.txt is no part of this export"),
        *(
            (name, 'version": 3', 'version": 4', "Upgrade uqstudy")
            for name in ("card.json", "model.json", "files.json")
        ),
        ("card.json", "\n", "\r\n", None),  # as Git may do
        (".DS_Store", "", "icons", None),
    ],
)
def test_an_export_knows_its_files(churn, name, old, new, message, tmp_path):
    file = shutil.copytree(churn.export, tmp_path / "export") / "data/model" / name
    file.touch()
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(uqstudy.UserError, match=message) if message else nullcontext():
        assert len(uqstudy.load_export(tmp_path / "export").predict(NEW)) == len(NEW)


def test_when_nothing_fits_the_latency_limit_the_export_says_so(height):
    height.set(export__method="auto", evaluation__max_latency_ms=1e-6)
    shutil.rmtree(height.folder / "export")
    height.stages("check", "evaluate", "plot", "export")
    assert height.json("reports/decision.json")["method"] is None
    assert "No method is recommended" in height.text("reports/report.md")
    with pytest.raises(uqstudy.UserError, match="Nothing fits"):
        uqstudy.load_export(height.folder / "export")
