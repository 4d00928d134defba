"""Each question about a row has one answer, whichever door asks it."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from commands import exit_code, monitored, saved
from features import FEATURES
from sklearn.datasets import load_wine
from studies import Study, ask, serving

import uqstudy
from uqstudy import UserError
from uqstudy.shipping.onnx.conversion import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GRADES = np.array(["Poor", "Average", "Good"])


def grades(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["hours", "sleep"])
    frame["shop"] = random.choice(["007", "7", "NA", "north"], rows)
    score = frame["hours"] + 2 * (frame["shop"] == "007") + random.normal(0, 0.5, rows)
    return frame.assign(y=GRADES[np.digitize(score, [0, 1])])


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder, train = tmp_path_factory.mktemp("grades") / "export", grades(900, 0)
    uqstudy.UQClassifier("linear").fit(train.drop(columns="y"), train["y"]).save(folder)
    return folder


def scored(export, frame, folder, *options):
    file = folder / "scored.csv"
    assert exit_code("predict", export, saved(frame, folder), "-o", file, *options) == 0
    return pd.read_csv(file)


def test_a_class_named_average_makes_no_row_a_total(export, tmp_path):
    frame = grades(200, 1)
    frame.loc[frame["y"].eq("Average").iloc[::-1].idxmax() :, "sleep"] = np.nan
    frame.loc[199, ["sleep", "y"]] = np.nan, "Average"
    from_file = scored(export, frame, tmp_path)
    assert from_file["prediction"].notna().all()
    in_memory = uqstudy.load_export(export).predict(frame)
    assert from_file["prediction"].tolist() == in_memory["prediction"].tolist()
    assert monitored(export, frame, tmp_path)["labelled"]["rows"] == 200


def test_a_total_in_the_column_of_the_classes_is_no_class(export, tmp_path, capsys):
    frame = grades(200, 1)[["y", "hours", "sleep", "shop"]]
    closed = pd.concat([frame, pd.DataFrame({"y": ["Total"], "hours": 12.5, "sleep": 3.1})])
    Study(tmp_path / "study", "--data", saved(closed, tmp_path), "--target", "y")
    assert "3 classes" in capsys.readouterr().out
    assert monitored(export, closed, tmp_path)["rows"] == 200
    assert scored(export, closed, tmp_path)["prediction"].isna().sum() == 1


def test_a_closing_average_is_no_row_in_a_file_and_gets_an_answer_in_a_frame(tmp_path, capsys):
    frame = grades(200, 0)[["shop", "hours", "sleep"]]
    frame["y"] = 10 + frame["hours"] + np.random.default_rng(1).normal(size=200)
    closed = pd.concat([frame, frame.mean(numeric_only=True).to_frame().T.assign(shop="Average")])
    Study(tmp_path / "study", "--data", saved(closed, tmp_path), "--target", "y")
    assert "like totals are left out (1): row 202" in capsys.readouterr().out
    model = uqstudy.UQRegressor("linear").fit(frame.drop(columns="y"), frame["y"])
    model.save(tmp_path / "export")
    assert scored(tmp_path / "export", closed, tmp_path)["mean"].isna().tolist()[-2:] == [
        False,
        True,
    ]
    assert monitored(tmp_path / "export", closed.assign(sleep=1), tmp_path)["rows"] == 200
    assert model.export_.predict(closed)["mean"].notna().all()


@pytest.mark.parametrize("spelled", ["TRUE", "Yes", " yes", True, 1])
def test_a_segment_is_found_however_its_value_is_spelled(spelled):
    feature = FEATURES["coverage_by"]
    export = feature.estimator(feature.rows(2000, 0)).export_
    usual, other = (export.predict({"x": [0.3], "member": [cell]}) for cell in ("yes", spelled))
    pd.testing.assert_frame_equal(other, usual)


def test_mlflows_command_reads_a_file_as_predict_does(export, tmp_path):
    frame = grades(40, 1).drop(columns="y")
    frame["shop"] = ["007", "7"] * 20
    expected = scored(export, frame, tmp_path)
    options = "-m", export, "-t", "csv", "-i", "new.csv", "-o", "out.json", "--env-manager", "local"
    Study.at(tmp_path).run("mlflow", "models", "predict", *map(str, options))
    answers = pd.DataFrame(json.loads((tmp_path / "out.json").read_text())["predictions"])
    assert answers["p_Good"].tolist() == pytest.approx(expected["p_Good"].tolist(), abs=1e-6)
    assert expected["p_Good"][::2].mean() > expected["p_Good"][1::2].mean() + 0.3


def test_reasons_have_one_direction_and_come_over_http_too(tmp_path):
    feature = FEATURES["costs"]
    feature.estimator(feature.rows(2000, 0)).save(tmp_path / "export")
    rows = pd.DataFrame({"x": [-2.0, 0.2, 2.0]})
    answers = uqstudy.load_export(tmp_path / "export").predict(rows, explain=1)
    assert answers["prediction"].tolist() == ["no", "no", "yes"]
    reasons = [reason for (reason,) in map(json.loads, answers["reasons"])]
    assert [reason["effect"] for reason in reasons] == pytest.approx([-4, 0.4, 4], abs=0.5)
    assert {key: reasons[0][key] for key in ("column", "value", "class", "text")} == {
        "column": "x",
        "value": -2,
        "class": "yes",
        "text": "x is -2, which lowers the chance of 'yes'.",
    }
    with serving(tmp_path / "export", tmp_path) as address:
        body = {"dataframe_records": rows.to_dict("records")}
        assert "reasons" not in ask(address, body)[0]
        served = ask(address, body | {"params": {"explain": 1}})
    assert [row["reasons"] for row in served] == answers["reasons"].tolist()


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    root, frame = tmp_path_factory.mktemp("wine"), load_wine(as_frame=True).frame
    study = Study(root / "study", "--data", saved(frame, root), "--target", "target")
    study.set(methods={}, repeats=1, data__split={}, blend__enabled=False, tune__epochs=40)
    study.stages("check", "prepare", "tune", "train base")
    return study.folder / "models/base/repeat_0", frame


def test_a_studys_model_reads_raw_rows_as_the_study_did(wine):
    folder, frame = wine
    model, inputs = uqstudy.load(folder), frame.drop(columns="target")
    probabilities = model.predict(inputs).mean
    assert (probabilities.argmax(1).numpy() == frame["target"]).mean() > 0.95
    for same in (inputs.to_numpy(), torch.tensor(inputs.to_numpy()), inputs.iloc[:, ::-1]):
        assert torch.allclose(model.predict(same).mean, probabilities)


def test_one_that_was_stored_without_its_encoding_refuses(wine, tmp_path):
    older = shutil.copytree(wine[0].parent, tmp_path / "base")
    (older / "repeat_0/inputs.json").unlink()
    with pytest.raises(UserError, match="stored without the encoding of its rows"):
        uqstudy.load(older / "repeat_0").predict(wine[1].drop(columns="target").to_numpy())


def test_the_onnx_check_is_scaled_by_the_target(tmp_path, monkeypatch):
    rows = FEATURES["student"].rows(300, 0).assign(y=lambda rows: rows["y"] * 1e-6)
    quick = {"folds": 2, "training": {"epochs": 3}, "tune": {"candidates": 1}}
    export = uqstudy.UQRegressor("base", **quick).fit(rows[["x"]], rows["y"]).export_
    sample = export.metadata.inputs.table_of(rows[["x"]])
    session = onnxruntime.InferenceSession(to_onnx(export, sample))
    (means,) = session.run(["mean"], {"numbers": rows[["x"]].to_numpy()})
    np.testing.assert_allclose(means, export.predict(rows)["mean"], atol=1e-10)

    run = onnxruntime.InferenceSession.run

    def with_a_wrong_mean(session, names, feed):
        names = names or [output.name for output in session.get_outputs()]
        pairs = zip(names, run(session, names, feed), strict=True)
        return [values + 1e-7 if name == "mean" else values for name, values in pairs]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", with_a_wrong_mean)
    with pytest.raises(UserError, match="mean"):
        to_onnx(export, sample)
