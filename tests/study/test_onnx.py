"""The ONNX file gives Python's answers, whatever the network, the output and the rows."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from customers import customers, save_clean
from pictures import save_stripes, stripes
from PIL import Image
from problems import compared, lineup_of, trained_study
from studies import Study

from uqstudy import UserError
from uqstudy.data.preparing import with_columns
from uqstudy.data.sources import read_source
from uqstudy.evaluation.shipment import Shipment, ship
from uqstudy.shipping.onnx import translations
from uqstudy.shipping.onnx.conversion import to_onnx

ROLES = {"income": "number", "größe": "number", "city": "category", "joined": "date"}
ODD = customers(60, seed=1)
ODD.loc[:3, "income"] = [np.nan, 1e9, -1e300, 0]
ODD.loc[4:7, "city"] = ["Atlantis", "", "007", "7"]
ODD.loc[8:10, "joined"] = [None, "1903-01-01", "2031-06-30"]
ODD.loc[11, "größe"] = np.nan


def converted(data, method, **more):
    raw = {"repeats": 1, "training": {"epochs": 4}, "network": {"hidden": [8, 8], "periodic": 2}}
    raw |= {"data": data, "methods": {"own": method}, "export": {"method": "own"}} | more
    settings, data, trained = trained_study(**raw)
    data = with_columns(data, settings.evaluation.named_columns, settings.data)
    lineup = lineup_of(settings, data, trained)
    export = ship(Shipment.of(compared(settings, lineup)), lineup)
    sample = read_source(settings.data).table if data.schema.roles else data.test
    return export, onnxruntime.InferenceSession(to_onnx(export, sample))


def table(folder, target, **more):
    roles = {name: role for name, role in ROLES.items() if name != target}
    file = save_clean(customers(500), folder / "t.csv")
    return {"source": "table", "path": str(file), "target": target, "columns": roles} | more


def outputs(session, feed):
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True)
    )


def answers(session, frame):
    names = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    seconds = (pd.to_datetime(frame["joined"]) - pd.Timestamp(0)).dt.total_seconds()
    numbers = frame.assign(joined=seconds)[names["numbers"]].to_numpy(float)
    return outputs(
        session, {"numbers": numbers, "categories": frame[names["categories"]].to_numpy(object)}
    )


def assert_same(graph, python, names):
    for name in names:
        np.testing.assert_allclose(
            graph[name] * 1.0, python[name] * 1.0, rtol=1e-4, atol=1e-4, err_msg=name
        )


def assert_same_classes(graph, python, classes):
    np.testing.assert_allclose(
        graph["probabilities"], python[[f"p_{c}" for c in classes]], atol=1e-4
    )
    assert_same(graph, python, ["epistemic", "novelty", "unfamiliar", "accepted"])
    names = np.array(classes)
    assert names[graph["decision"]].tolist() == python["decision"].tolist()
    assert [names[row].tolist() for row in graph["in_set"]] == list(
        python["prediction_set"].map(json.loads)
    )


@pytest.mark.parametrize(
    ("kind", "evaluation"),
    [
        ("full_ensemble", {"costs": {"yes": {"no": 4}}, "max_error": 0.3}),
        ("batch_ensemble", {"coverage_by": "class", "min_recall": {"yes": 0.8}}),
        ("mc_dropout", {"coverage_by": "city", "coverage": 0.7}),
        ("laplace", {}),
    ],
)
def test_classes(tmp_path, kind, evaluation):
    export, session = converted(table(tmp_path, "churned"), {"kind": kind}, evaluation=evaluation)
    for rows in (ODD, ODD[:1]):
        assert_same_classes(answers(session, rows), export.predict(rows), ["no", "yes"])
    assert answers(session, ODD)["unfamiliar"][[1, 2, 4, 5, 8, 9, 11]].all()


@pytest.mark.parametrize(
    ("method", "more"),
    [
        ({"kind": "sub_ensemble", "output": "mixture"}, {"split": {"folds": 2}}),
        ({"kind": "full_ensemble", "output": "binned", "members": 2}, {}),
        ({"kind": "bnn", "output": "flow", "samples": 2}, {}),
        ({"kind": "swag", "samples": 2, "epochs": 2}, {"time": "joined", "split": {"folds": 2}}),
    ],
)
def test_a_real_target(tmp_path, method, more):
    evaluation = {"quantiles": [0.99], "exceeds": [1.8], "costs": {"under": 3, "over": 1}}
    evaluation = evaluation if method.get("output") == "mixture" else {}
    export, session = converted(
        table(tmp_path, "größe", **more), method, evaluation=evaluation, repeats=2
    )
    rows = ODD.drop(index=9 if "time" in more else [])
    graph, python = answers(session, rows), export.predict(rows)
    assert_same(graph, python, set(python) - {"warnings", "customer_id", "joined"})
    np.testing.assert_allclose(
        graph["epistemic"], python["epistemic_sd"] ** 2, rtol=1e-3, atol=1e-8
    )


def test_images(tmp_path):
    data = {
        "source": "images",
        "path": str(save_stripes(tmp_path, 150)),
        "image_size": 12,
        "channels": 1,
    }
    network = {"kind": "cnn", "blocks": ["4 pool", "8"]}
    export, session = converted(data, {"kind": "sub_ensemble", "heads": 2}, network=network)
    pixels = stripes(7, seed=1)[0]
    python = export.predict({"image": [Image.fromarray(pixel[0]) for pixel in pixels]})
    assert_same_classes(outputs(session, {"pixels": pixels}), python, ["across", "down", "slanted"])


def test_a_file_that_differs_from_python_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(
        translations.TRANSLATIONS,
        translations.aten.special_entr.default,
        lambda p: translations.op.Neg(p),
    )
    with pytest.raises(UserError, match=r"export.onnx: its '\w+' differs from Python's"):
        converted(table(tmp_path, "churned"), {"kind": "full_ensemble"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"export__method": "blend"}, "may be blend. Set export.student to true"),
        ({"export__method": "forest"}, "may be forest. Set export.student to true"),
        ({}, "may be linear, forest, boosted_trees and blend"),
        (
            {"export__student": True, "evaluation__coverage_by": "income"},
            "only if that is a category",
        ),
        ({"export__method": "student"}, "Set export.student to true"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_training(tmp_path, changes, message):
    file = save_clean(customers(), tmp_path / "t.csv")
    study = Study(tmp_path / "study", "--data", file, "--target", "churned")
    study.set(export__onnx=True, **changes)
    with pytest.raises(SystemExit, match=message):
        study.stages("check")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("uqstudy.shipping.onnx.support.PACKAGES", ["no_such_package"])
    study = Study(tmp_path / "study")
    study.set(export__onnx=True, export__student=True)
    with pytest.raises(SystemExit, match=r'pip install ".\[onnx\]"'):
        study.stages("check")
