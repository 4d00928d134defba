import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from customers import customers, save_clean
from ruamel.yaml import YAML
from studies import Study

from uqstudy.cli import main
from uqstudy.study.drafting.examples import from_example
from uqstudy.study.drafting.tables import from_table
from uqstudy.study.folder import study_files
from uqstudy.study.planning import preflight
from uqstudy.study.presets import EXAMPLES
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


def drafted(frame, folder, **given):
    return from_table({"path": str(save_clean(frame, folder / "t.csv")), "target": "y", **given})


def test_a_tables_recipe_is_tuned_within_a_budget_that_falls_with_its_size(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(40_000, 3))).add_prefix("x")
    frame = x.assign(y=x["x0"] * x["x1"] + x["x2"])
    small, large = (drafted(rows, tmp_path).settings for rows in (frame[:500], frame))
    assert set(small.training.searched) == {"epochs", "lr", "weight_decay", "input_noise"}
    assert [(settings.tune.candidates, settings.tune.folds) for settings in (small, large)] == [
        (16, 5),
        (8, 1),
    ]
    assert [settings.data.split.calibration for settings in (small, large)] == [0, 0.03]


@pytest.mark.parametrize(
    ("rows", "noise", "epochs"), [(300, 0.02, 400), (300, 1.0, 100), (5000, 0.02, 51)]
)
def test_a_small_table_with_hardly_any_noise_may_train_longer(rows, noise, epochs, tmp_path):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.uniform(size=(rows, 2))).add_prefix("x")
    frame = x.assign(y=x["x0"] + 2 * (x["x1"] > 0.5) + noise * random.normal(size=rows))
    assert drafted(frame, tmp_path).settings.tune.epochs == epochs


@pytest.mark.parametrize(
    ("rare_rows", "given", "folds", "refit"),
    [(30, {}, 5, True), (5, {}, 4, True), (2, {}, None, True), (30, {"time": "joined"}, 5, True)],
)
def test_a_table_gets_the_folds_that_it_allows(rare_rows, given, folds, refit, tmp_path):
    frame = customers(100).assign(y=np.random.default_rng(0).permutation(100) < rare_rows)
    settings = drafted(frame, tmp_path, **given).settings
    assert (settings.data.split.folds, settings.export.refit) == (folds, refit)
    assert {"linear", "forest", "boosted_trees"} <= set(settings.methods)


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
        ("--data t.csv --target churned --column a=date --column a=text", "gives 'a' two roles"),
        ("--data t.csv --target churned --encoding klingon", "unknown encoding"),
    ],
)
def test_a_refusal_leaves_no_folder(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_clean(customers(), "t.csv")
    with pytest.raises(SystemExit, match=message):
        main(["init", "study", *options.split()])
    assert not Path("study").exists()


@pytest.mark.parametrize("flags", ["--time a --time b", "--group a --group b"])
def test_a_flag_with_one_value_is_not_given_two(flags, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["init", str(tmp_path / "study"), "--data", "t.csv", *flags.split()])
    assert f"{flags.split()[0]} takes one value, and got a and b" in capsys.readouterr().err
