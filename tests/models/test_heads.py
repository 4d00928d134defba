"""Several targets, labels and grades in Python, and their known answers."""

import numpy as np
import pytest
import torch
from simulated_gpu import simulated_gpu
from sklearn.base import clone
from targets import GRADES, LABELS, NUMBERS, table
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import uqstudy
from uqstudy import UserError
from uqstudy.api.wrapping import WRAPPING
from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.fitting import fit_calibrator
from uqstudy.calibration.labels import label_threshold
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.validation import Validation
from uqstudy.data.rows import Rows
from uqstudy.data.tables.grades import likely_order
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.joint import JointPredictive
from uqstudy.distributions.outputs.gaussian import Point
from uqstudy.methods import BUILT_IN
from uqstudy.tasks.grading import ranked_probability_scores
from uqstudy.tasks.several_numbers import SeveralNumbers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"epochs": 15, "lr": 0.02}
SMALL = {"network": {"hidden": [16]}, "tune": {"candidates": 2}, "folds": 2}


def dense(outputs):
    hidden = nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 24), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(24, outputs))


def tensors(kind, rows=400, seed=0):
    frame = table(kind, rows, seed)
    y = frame.iloc[:, 5:] == "yes" if kind == "labels" else frame.iloc[:, 5:]
    return torch.tensor(frame.iloc[:, :4].to_numpy()).float(), torch.tensor(y.to_numpy(float))


def standard_normals(y):
    params = torch.tensor([0.0, 1.0]).double().expand(1, len(y), 2)
    part = DensityPredictive.of(params, torch.ones(1).double(), Point())
    return JointPredictive([part] * y.shape[1], [1.0] * y.shape[1]), Rows.of(y, y)


@pytest.mark.parametrize(("correlation", "half_width"), [(0.0, 1.9488), (0.9, 1.7976)])
def test_the_box_of_two_standard_normals(correlation, half_width):
    random, task = np.random.default_rng(0), SeveralNumbers(targets=["a", "b"])
    covariance = [[1, correlation], [correlation, 1]]
    validation, calibration = (
        standard_normals(random.multivariate_normal([0, 0], covariance, 40_000)) for _ in range(2)
    )
    start = Calibrator(coverage=0.9)
    calibrator = fit_calibrator(task, start, Evaluation(), Validation([validation]), calibration)
    lower, upper = task.answers(calibrator, *standard_normals(np.zeros((1, 2)))).box
    assert [*-lower[0], *upper[0]] == pytest.approx([half_width] * 4, abs=0.02)
    assert calibrator.correlation[0][1] == pytest.approx(correlation, abs=0.01)


def test_six_intervals_of_their_own_hold_together_for_about_half_of_the_rows():
    y, task = np.random.default_rng(0).normal(size=(20_000, 6)), SeveralNumbers(targets="abcdef")
    answers = task.answers(Calibrator(coverage=0.9), *standard_normals(y))
    apart = torch.stack([part.covered for part in answers.parts]).all(0)
    assert apart.double().mean() == pytest.approx(0.531, abs=0.01)
    assert answers.covered.double().mean() == pytest.approx(0.9, abs=0.01)


def test_ranked_probability_scores():
    scores = ranked_probability_scores(torch.tensor([[0.1, 0.2, 0.4, 0.2, 0.1]]).double())
    assert scores[0].tolist() == pytest.approx([1.4, 0.6, 0.2, 0.6, 1.4])


def test_the_threshold_of_labels_is_the_highest_that_controls_the_risk():
    random = np.random.default_rng(0)
    probs = random.random((200, 5))
    y = (random.random((200, 5)) < probs / 2) * 1.0
    some = y.any(1)

    def risk(threshold):
        missed = (y * (probs < threshold)).sum(1)[some] / y.sum(1)[some]
        return (missed.sum() + 1) / (some.sum() + 1)

    expected = max(value for value in probs[y == 1] if risk(value) <= 0.1)
    assert label_threshold(probs, Rows.of(y, y), 0.9) == (expected, pytest.approx(some.sum()))
    assert label_threshold(probs[:5], Rows.of(y[:5], y[:5]), 0.9)[0] is None


@pytest.mark.parametrize(
    ("classes", "order"),
    [
        (["10", "2", "3"], ["2", "3", "10"]),
        (["High", "Low", "Medium"], ["Low", "Medium", "High"]),
        (["Good", "Very_Poor", "Poor", "Very_Good"], ["Very_Poor", "Poor", "Good", "Very_Good"]),
        (
            ["very happy", "not too happy", "pretty happy"],
            ["not too happy", "pretty happy", "very happy"],
        ),
        (["cat", "dog", "bird"], None),
        (["low", "high"], None),
    ],
)
def test_which_classes_look_ordered(classes, order):
    assert likely_order(classes) == order


@pytest.mark.parametrize("method", sorted(BUILT_IN))
@pytest.mark.parametrize("kind", ["numbers", "labels", "counts"])
def test_every_method_learns_every_head_with_gaps_and_loads(kind, method, tmp_path):
    (x, y), (new_x, new_y) = tensors(kind), tensors(kind, 200, 1)
    y[::3, 0] = y[1::3, 1] = torch.nan
    output = "count" if kind == "counts" else "auto"
    model = uqstudy.fit(dense, (x, y), method=method, output=output, training=QUICK)
    predictive = model.predict(new_x)
    assert ((predictive.mean - new_y).std(0) < 0.9 * new_y.std(0)).all()
    assert predictive.log_prob(new_y).isfinite().all()
    assert (predictive.epistemic is None) == (method == "base")
    model.save(tmp_path)
    assert uqstudy.load(tmp_path, dense).predict(new_x).mean.equal(predictive.mean)


@pytest.mark.parametrize("output", ["point", "mixture", "flow"])
def test_each_head_has_its_own_noise_on_any_device(output):
    loader = DataLoader(TensorDataset(*tensors("numbers", 1000)), 50)
    with simulated_gpu():
        model = uqstudy.fit(dense, loader, method="laplace", output=output, training=QUICK)
    sds = model.predict(loader).sd.mean(0)
    assert sds.tolist() == pytest.approx([1, 1000, 0.01], rel=0.25)


@pytest.mark.parametrize("method", WRAPPING)
@pytest.mark.parametrize("kind", ["numbers", "labels"])
def test_a_trained_module_is_wrapped_calibrated_and_saved(kind, method, tmp_path):
    (x, y), unseen, spare, (new_x, new_y) = (tensors(kind, 600, seed) for seed in range(4))
    labels, module = kind == "labels", dense(y.shape[1])
    optimizer, (mean, sd) = torch.optim.Adam(module.parameters(), 0.02), (y.mean(0), y.std(0))
    for _ in range(60):
        optimizer.zero_grad()
        loss = nn.BCEWithLogitsLoss() if labels else nn.MSELoss()
        loss(module(x), (y if labels else (y - mean) / sd).float()).backward()
        optimizer.step()
    if not labels:
        with pytest.raises(UserError, match="do not fit y"):
            uqstudy.wrap(module, (x, y), validation=unseen)
        (x, y), unseen, spare, (new_x, new_y) = (
            (rows, 5 + 2 * (targets - mean) / sd)
            for rows, targets in ((x, y), unseen, spare, (new_x, new_y))
        )
        module[-1].weight.data *= 2
        module[-1].bias.data.mul_(2).add_(5)
    model = uqstudy.wrap(module, (x, y), method=method, validation=unseen, training={"epochs": 10})
    uqstudy.calibrate(model, spare).save(tmp_path)
    answers = uqstudy.load_export(tmp_path, module).predict(new_x)
    if labels:
        assert ((answers.filter(like="p_y") > 0.5) == new_y.numpy()).mean(axis=None) > 0.8
    else:
        low, high = (answers.filter(like=end).to_numpy() for end in ("joint_lower", "joint_upper"))
        inside = (low <= new_y.numpy()) & (new_y.numpy() <= high)
        assert inside.all(1).mean() == pytest.approx(0.9, abs=0.05)


def test_tensors_that_are_no_table_take_several_targets_too():
    (x, y), (spare_x, spare_y) = tensors("numbers"), tensors("numbers", 300, 1)
    network = lambda outputs: nn.Sequential(nn.Flatten(), dense(outputs))  # noqa: E731
    model = uqstudy.fit(network, (x.view(-1, 2, 2), y), method="base", training=QUICK)
    export = uqstudy.calibrate(model, (spare_x.view(-1, 2, 2), spare_y), classes=NUMBERS)
    answers = export.predict(x.view(-1, 2, 2))
    assert answers["house.mean"].corr(table("numbers", 400)["house"]) > 0.8


def test_calibrate_takes_grades():
    frame = table("grades", 1200)
    x, y = (
        torch.tensor(frame.iloc[:, :4].to_numpy()),
        torch.tensor(frame["grade"].map(GRADES.index)),
    )
    model = uqstudy.fit(dense, (x[:600], y[:600]), method="base", training=QUICK)
    export = uqstudy.calibrate(model, (x[600:], y[600:]), classes=GRADES, ordered=True)
    sets = set(export.predict(torch.randn(500, 4) * 3)["prediction_set"])
    assert not [row for row in sets if "poor" in row and "good" in row and "fair" not in row]
    assert export.task.terms.loss == "rps_calibrated"


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (torch.eye(3)[torch.arange(30) % 3], {}, "one-hot"),
        (torch.arange(60).view(30, 2), {}, "pass floats"),
        (torch.arange(60).view(30, 2) % 4 // 3, {}, r"'y\[:, 0\]' has no positive"),
        (torch.randn(30, 2), {"loss": nn.MSELoss()}, "loss: works with one target"),
    ],
)
def test_fit_refuses(y, options, message):
    with pytest.raises(UserError, match=message):
        uqstudy.fit(dense, (torch.randn(30, 4), y), **options)


def test_the_regressor_takes_several_targets_whatever_their_units():
    frame, new = table("numbers", 800), table("numbers", 2000, 1)
    X, new_X = frame.drop(columns=NUMBERS), new.drop(columns=NUMBERS)
    model = uqstudy.UQRegressor("base", **SMALL).fit(X, frame[NUMBERS])
    assert model.score(new_X, new[NUMBERS]) > 0.6
    box, y = model.predict_interval(new_X, joint=True), new[NUMBERS].to_numpy()
    assert ((box[..., 0] <= y) & (y <= box[..., 1])).all(1).mean() == pytest.approx(0.9, abs=0.04)
    assert (np.diff(model.predict_interval(new_X)) < np.diff(box)).all()
    rescaled = clone(model).fit(X, frame[NUMBERS].to_numpy() * [1024, 1, 1])
    np.testing.assert_allclose(rescaled.predict(new_X), model.predict(new_X) * [1024, 1, 1], 1e-4)


def test_the_classifier_takes_labels_and_grades():
    frame = table("labels", 600)
    X, y = frame.drop(columns=LABELS), frame[LABELS] == "yes"
    model = uqstudy.UQClassifier("linear", **SMALL).fit(X, y)
    assert (model.predict(X) == y).mean(axis=None) > 0.8
    assert model.predict_proba(X).shape == model.predict_set(X).shape == y.shape
    assert "p_jazz" in model.predict_details(X)
    frame = table("grades", 600)
    X, y = frame.drop(columns="grade"), frame["grade"]
    model = uqstudy.UQClassifier("linear", order=GRADES, **SMALL).fit(X, y)
    assert model.classes_.tolist() == GRADES and model.score(X, y) > 0.55
    assert (np.abs(np.diff(model.predict_set(X) * 1, prepend=0, append=0)).sum(1) == 2).all()
