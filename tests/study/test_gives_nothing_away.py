"""No row's text, target or identifier goes into Git, MLflow or the export unless the user asks."""

import re

import numpy as np
import pandas as pd
import pytest
from studies import Study

import uqstudy
from uqstudy.data.encoders.encoder import files_of

ROWS = 200


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size = random.normal(50, 10, ROWS).round(5)
    return pd.DataFrame(
        {
            "contact": [f"marked{own % 150}@example.org" for own in range(ROWS)],
            "note": [f"a marked note of row {own} and more" for own in range(ROWS)],
            "size": np.where(np.arange(ROWS) == 5, 987654.32101, size),
            "y": (size * 20 + random.normal(0, 50, ROWS)).round(5),
        }
    )


@pytest.fixture(scope="module")
def study(table, tmp_path_factory):
    root = tmp_path_factory.mktemp("private")
    table.to_csv(root / "rows.csv", index=False)
    study = Study(root / "study", "--data", root / "rows.csv", "--target", "y")
    study.set(methods={kind: {"kind": kind} for kind in ("linear", "boosted_trees")}, repeats=2)
    study.set(export__method="blend")
    study.repro()
    study.commit()
    return study


def shared_files(study):
    in_git = [study.folder / name for name in study.run("git", "ls-files").split()]
    others = [*(study.folder / "export").rglob("*"), *(study.folder / "mlruns").rglob("*")]
    return [file for file in (*in_git, *others, study.folder / "mlflow.db") if file.is_file()]


def test_no_planted_value_is_shared(study, table):
    numbers = "|".join(re.escape(f"{own:.5f}"[:-1]) for own in [*table["size"], *table.y])
    planted = re.compile(f"marked|{numbers}".encode())
    assert planted.search((study.folder / "data/raw/rows.csv").read_bytes())
    files = shared_files(study)
    assert {"card.json", "report.md", "report.html"} <= {file.name for file in files}
    assert not [file for file in files if planted.search(file.read_bytes())]
    names = {file.name for file in files}
    assert not names & {"predictions.parquet", "suspect_labels.csv", "bands.png", "density.png"}


def test_no_training_target_is_a_knot(study, table):
    target = uqstudy.load(study.folder / "models/base/repeat_0").spec.target
    knots = np.array(target.knots) * target.scale + target.centre
    assert np.histogram(table.y, knots)[0].min() >= 5
    assert len(knots) <= ROWS / 5
    assert np.abs(knots[:, None] - table.y.to_numpy()).min() > 1e-3


def test_predictions_go_to_mlflow_on_request(study):
    study.set(tracking__rows=True)
    assert not study.repro()
    assert list((study.folder / "mlruns").rglob("predictions.parquet"))


def test_no_centroid_is_a_repeated_row():
    x = np.random.default_rng(0).normal(size=(60, 4)).repeat(20, 0)
    export = uqstudy.UQRegressor("linear").fit(x, x[:, 0] + np.arange(1200) % 3).export_
    _, rows = export.reader().read_in_memory(pd.DataFrame(x).add_prefix("x"))
    assert export.detector.distance(rows.x).min() > 0.01


def test_only_an_encoders_own_files_are_copied(tmp_path):
    own = ["config.json", "model.safetensors", "tokenizer.json", "1_Pooling/config.json"]
    for name in (*own, "train.json", "notes.txt", "data/config.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert files_of(tmp_path) == sorted(tmp_path / name for name in own)
