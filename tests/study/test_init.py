import subprocess
from pathlib import Path

import pytest
from customers import customers, save_clean
from ruamel.yaml import YAML
from studies import Study

from uqstudy.cli import main
from uqstudy.scaffold.drafting import from_example, from_table
from uqstudy.scaffold.files import study_files
from uqstudy.scaffold.presets import EXAMPLES
from uqstudy.study.preflight import preflight
from uqstudy.study.settings import read_settings

ROOT = Path(__file__).parents[2]


def written_and_read(settings, folder):
    (folder / "params.yaml").write_text(study_files(settings)["params.yaml"], "utf-8")
    return read_settings(folder / "params.yaml")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_examples_file_holds_all_its_settings(name, tmp_path):
    settings = from_example(name).settings
    read = written_and_read(settings, tmp_path)
    preflight(read)
    assert read.run_configs() == settings.run_configs()
    assert YAML().load(tmp_path / "params.yaml")["training"] == settings.training.model_dump()


def test_the_repository_has_the_pipeline_that_init_makes():
    files = study_files(from_example("digits").settings)
    del files["params.yaml"]  # a user may edit it, and then run the tests
    assert {name: (ROOT / name).read_text("utf-8") for name in files} == files


def test_odd_column_names_survive_in_params(tmp_path):
    names = ["007", "a: b #c", "${x}", "no", "1e3", "null"]
    table = save_clean(customers().set_axis(names, axis=1), tmp_path / "t.csv")
    settings = from_table({"path": str(table), "target": "null"}).settings
    data = written_and_read(settings, tmp_path).data
    assert [*data.columns, data.target] == names


def test_inside_a_repository_it_keeps_the_users_files_and_commits_nothing(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "study").mkdir()
    (tmp_path / "study/.gitignore").write_text("*.log")
    study = Study(tmp_path / "study", "--example", "gap")
    assert study.text(".gitignore").startswith("*.log\n/build/\n")
    assert not (study.folder / ".git").exists()
    assert study.run("dvc", "config", "core.analytics").strip() == "false"
    study.run("git", "rev-parse", "HEAD", succeeds=False)
    study.set(methods={})
    assert "Rows: 600 train" in study.run("dvc", "repro", "prepare")


@pytest.mark.parametrize("name", ["params.yaml", "pipeline/train.py", "reports/report.md"])
def test_it_overwrites_nothing(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="init overwrites nothing"):
        main(["init", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--example digit", "Did you mean 'digits'"),
        ("--target y", "Name it with --data"),
        ("--data t.csv", "--target is needed"),
        ("--data t.csv --target churn", "Did you mean 'churned'"),
        ("--data t.csv --target churned --column city=town", "data.columns.city: should be"),
        ("--data t.csv --target churned --encoding klingon", "unknown encoding"),
    ],
)
def test_a_refusal_leaves_no_folder(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_clean(customers(), "t.csv")
    with pytest.raises(SystemExit, match=message):
        main(["init", "study", *options.split()])
    assert not Path("study").exists()
