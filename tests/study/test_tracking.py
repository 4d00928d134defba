"""The MLflow store belongs to the user too."""

import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from studies import Study

from uqstudy.files.hashes import file_hash

SCORING = ("check", "evaluate", "plot", "export")
REGISTER = """
import mlflow
client = mlflow.MlflowClient()
run = mlflow.search_runs(experiment_names=["uqstudy"]).run_id[0]
version = mlflow.register_model(f"runs:/{run}/export", "gap").version
client.set_registered_model_alias("gap", "prod", version)
mlflow.set_experiment("mine")
with mlflow.start_run():
    mlflow.log_text("mine", "note.txt")
"""
ANSWER = """
import mlflow
print(mlflow.pyfunc.load_model("models:/gap@prod").predict({"x": [2]})["upper"][0])
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("tracking") / "study", "--example", "gap")
    study.set(repeats=1, training__epochs=3, methods={})
    study.stages("check", "prepare", "train base", *SCORING)
    track(study)
    study.run("python", "-c", REGISTER)
    study.registered = registered_answer(study)
    return study


def track(study, **environment):
    return study.run("python", "pipeline/track.py", **environment)


def registered_answer(study):
    return float(study.run("python", "-c", ANSWER).splitlines()[-1])


def test_a_registered_version_outlives_a_new_export_and_a_move(study):
    before = file_hash(study.folder / "export/data")
    study.set(export__refit=True)
    study.run("rm", "-r", "export")
    study.stages(*SCORING)
    assert file_hash(study.folder / "export/data") != before
    assert "1 new of 1 runs" in track(study)
    assert "0 new of 1 runs" in track(study)
    client = study.client()
    mine = client.get_experiment_by_name("mine")
    paths = mine.artifact_location, client.search_runs([mine.experiment_id])[0].info.artifact_uri
    study.folder = Path(shutil.move(study.folder, study.folder.with_name("moved")))
    track(study)
    assert registered_answer(study) == study.registered
    track(study, MLFLOW_EXPERIMENT_NAME="mine")
    client = study.client()
    now = client.get_experiment_by_name("mine").artifact_location
    assert (now, client.search_runs([mine.experiment_id])[-1].info.artifact_uri) == paths


def test_a_folder_whose_name_looks_like_an_escape(study, tmp_path):
    copy = Study.at(
        shutil.copytree(study.folder, tmp_path / "my%20study", ignore=shutil.ignore_patterns("ml*"))
    )
    assert "1 new of 1 runs" in track(copy)
    assert [path.name for path in tmp_path.iterdir()] == ["my%20study"]
    assert any((copy.folder / "mlruns").rglob("report.html"))


def test_a_refusing_servers_reason_is_shown_without_the_password(study):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.end_headers()
            self.wfile.write(b"The password hunter2 has expired")

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        output = track(study, MLFLOW_TRACKING_URI=address, no_proxy="127.0.0.1")
        server.shutdown()
    assert all(text in output for text in ("401", "has expired", "Report: "))
    assert "hunter2" not in output


def test_removing_the_only_method_leaves_the_base_and_a_temporary_report_is_explained(tmp_path):
    study = Study(tmp_path / "study", "--example", "gap")
    text = study.text("params.yaml")
    only_one = text[: text.index("  sub_ensemble:")] + text[text.index("\nblend:") :]
    (study.folder / "params.yaml").write_text(only_one)
    changes = ("-S", "~methods.full_ensemble", "-S", "repeats=1", "-S", "training.epochs=2")
    output = study.run("dvc", "exp", "run", "--temp", "-n", "alone", *changes)
    assert "train@" not in output
    assert f"Report: {study.folder}/reports/report.html, after `dvc exp apply alone`" in output
    study.run("dvc", "exp", "apply", "alone")
    assert (study.folder / "reports/report.html").is_file()


def test_a_clone_with_windows_line_ends_has_the_same_plans_and_data(tmp_path):
    study = Study(tmp_path / "study")
    (study.folder / "mine.py").write_text("from torch import nn\nbuild = nn.Linear\n")
    study.set(network={"kind": "custom", "factory": "mine.py:build"}, methods={})
    study.commit()
    study.run("git", "clone", "-c", "core.autocrlf=true", ".", str(tmp_path / "clone"))
    clone = Study.at(tmp_path / "clone")
    assert b"\r\n" in (clone.folder / "mine.py").read_bytes()
    for own in (study, clone):
        own.stages("check")
    for folder in ("build/plan", "data/raw"):
        assert file_hash(study.folder / folder) == file_hash(clone.folder / folder)
