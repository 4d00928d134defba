"""Counts with an exposure, amounts that are often 0, and row weights."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from customers import save_clean
from scipy import stats
from sklearn.metrics import mean_poisson_deviance, roc_auc_score
from studies import Study

import uqstudy
from uqstudy import UQClassifier, UQRegressor, UserError
from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.guarantees import bound
from uqstudy.calibration.settings import Evaluation
from uqstudy.cli import main
from uqstudy.data.rows import Rows
from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.counts import CountPredictive
from uqstudy.distributions.outputs.categorical import Categorical
from uqstudy.distributions.outputs.count import InflatedNegativeBinomial
from uqstudy.distributions.target import Target, pack
from uqstudy.models.made_up_rows import made_up_rows
from uqstudy.models.references.reference import level_means
from uqstudy.networks.inputs import InputSpec
from uqstudy.networks.stack import Stack
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.counting import Counting
from uqstudy.tasks.statistics import mean
from uqstudy.training.batches import BatchSource
from uqstudy.training.objective import Objective
from uqstudy.training.optimizers import Training

GUIDE = (Path(__file__).parents[2] / "docs/counts-and-weights.md").read_text("utf-8")
QUICK = {"folds": 2, "training": {"epochs": 20}, "tune": {"candidates": 2, "folds": 2}}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def policies(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["power", "age"])
    frame["years"] = random.uniform(0.2, 3, rows).round(3)
    expected = frame["years"] * np.exp(0.3 + 0.7 * frame["power"])
    return frame.assign(claims=random.poisson(expected * random.gamma(4, 1 / 4, rows))), expected


NEW, EXPECTED = policies(3000, 1)


def one_member(means, dispersion=0.0, zero=0.0):
    means = torch.tensor(means, dtype=torch.float64).view(1, -1, 1)
    shape = (torch.full_like(means, value) for value in (dispersion, zero))
    return CountPredictive(InflatedNegativeBinomial(means, *shape), torch.ones(1).double())


def test_a_rate_of_two_over_half_a_year():
    predictive = one_member([2.0]).exposed(torch.tensor([0.5]))
    assert predictive.mean.item() == 1
    assert predictive.log_prob(0).exp().item() == pytest.approx(0.368, abs=5e-4)


@pytest.mark.parametrize("size", [0.05, 4.0, 900.0])
def test_the_distribution_is_scipys_with_excess_zeros(size):
    predictive, theirs = one_member([0.8 * size], 0.5, 0.2), stats.nbinom(2, 2 / (2 + size))
    y, seen = np.arange(30 * size + 50), round(size)
    masses = 0.8 * theirs.pmf(y) + 0.2 * (y == 0)
    assert predictive.log_prob(seen).exp().item() == pytest.approx(masses[seen], rel=1e-6)
    assert predictive.variance.item() == pytest.approx(masses @ y**2 - (masses @ y) ** 2, rel=1e-6)
    crps = np.square(masses.cumsum() - (y >= seen)).sum()
    assert predictive.crps(seen).item() == pytest.approx(crps, rel=0.01)
    for level in (0.1, 0.5, 0.99):
        assert predictive.quantile(level).item() == np.searchsorted(masses.cumsum(), level)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("policies")
    save_clean(policies(2000, 0)[0], root / "policies.csv")
    with chdir(root):
        _, _, name, *flags = shlex.split(re.search(r"uqstudy init .*--exposure.*", GUIDE)[0])
        study = Study(root / name, *flags)
    methods = {"sub_ensemble": {"heads": 2}, "linear": {}, "forest": {}, "boosted_trees": {}}
    study.set(repeats=2, data__split__folds=2, training__epochs=20, methods=methods)
    study.set(export__method="blend", export__refit=False)
    trainings = (f"train {key}" for key in ("base", *methods))
    study.stages("check", "prepare", "tune", *trainings, "evaluate", "plot", "export")
    return study


def test_every_model_beats_a_flat_rate_and_the_deviance_is_scikit_learns(study):
    rows = pd.read_parquet(study.folder / "reports/predictions.parquet").query("split == 'test'")
    for key, of_method in rows.groupby("method", observed=True):
        found = study.json("reports/metrics.json")[key]
        assert found["deviance"] == pytest.approx(
            mean_poisson_deviance(of_method["target"], of_method["mean"])
        )
        assert found["deviance"] < 0.7 * found["flat_deviance"]
    assert "flat rate" in study.text("reports/report.md")


def test_an_export_of_counts(study):
    export = uqstudy.load_export(study.folder / "export")
    answers = export.predict(NEW.drop(columns="claims"), quantiles=[0.99], exceeds=[0])
    assert (answers[["lower", "median", "upper", "q_0.99"]] % 1 == 0).all(axis=None)
    assert 0.9 <= NEW["claims"].between(answers["lower"], answers["upper"]).mean() < 0.985
    assert answers["mean"].sum() == pytest.approx(EXPECTED.sum(), rel=0.08)
    assert answers["p_above_0"].mean() == pytest.approx((NEW["claims"] > 0).mean(), abs=0.03)
    served = mlflow.pyfunc.load_model(str(study.folder / "export"))
    doubled = served.predict(NEW.assign(years=2 * NEW["years"]))
    np.testing.assert_allclose(doubled["mean"], 2 * answers["mean"], rtol=1e-6)
    nothing = export.predict(NEW[:1].assign(years=0)).iloc[0]
    assert nothing[["mean", "upper"]].tolist() == [0, 0]
    with pytest.raises(UserError, match="years"):
        export.predict(NEW.drop(columns="years"))


def test_an_export_of_counts_is_monitored_and_recalibrated(study, tmp_path, capsys):
    export, file = str(study.folder / "export"), str(save_clean(NEW, tmp_path / "new.csv"))
    main(["monitor", export, file, "-o", str(tmp_path / "check")])
    assert "All is well" in capsys.readouterr().out
    main(["recalibrate", export, file, "-o", str(tmp_path / "new")])
    later = policies(2000, 2)[0]
    answers = uqstudy.load_export(tmp_path / "new").predict(later)
    assert 0.9 <= later["claims"].between(answers["lower"], answers["upper"]).mean() < 0.985


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("claims", -1, "is not a count"),
        ("claims", 1.5, "is not a count"),
        ("years", 0, "cannot be counted where 'years' is 0"),
        ("years", -2, "is not an exposure"),
        ("share", -1, "is not a weight"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, column, cell, message):
    frame = (
        policies(200, 0)[0].assign(share=1, claims=lambda frame: frame["claims"] + 1).astype(object)
    )
    frame.loc[7, column] = cell
    flags = ["--target", "claims", "--exposure", "years", "--weight", "share"]
    with pytest.raises(SystemExit, match=rf"[Rr]ow 9\b.*{message}"):
        Study(tmp_path / "s", "--data", save_clean(frame, tmp_path / "t.csv"), *flags)


@pytest.mark.parametrize(
    ("target", "task", "said"),
    [
        (lambda random, x: random.poisson(np.exp(2 + 0.7 * x)), "count", "--task regression"),
        (lambda random, x: random.poisson(np.exp(x / 4)), "classification", "--task count"),
        (lambda random, x: np.exp(2 + 0.7 * x).round(), "regression", ""),
        (lambda random, x: random.normal(40 + 5 * x, 8).round(), "regression", ""),
    ],
)
def test_init_tells_a_count_from_other_whole_numbers(tmp_path, capsys, target, task, said):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(900, 2)).round(3), columns=["a", "b"])
    file = save_clean(frame.assign(y=target(random, frame["a"])), tmp_path / "t.csv")
    study = Study(tmp_path / "s", "--data", file, "--target", "y", "--column", "a=number")
    assert f"task: {task} " in study.text("params.yaml")
    assert said in capsys.readouterr().out


def test_an_amount_that_is_often_zero_gets_a_chance_of_that():
    """One network's error varies with its seed and its rounding, so the mean of three is judged."""
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(6000, 2)), columns=["cloud", "wind"])
    wet = 1 / (1 + np.exp(0.5 - 1.5 * x["cloud"]))
    rain = (random.random(6000) < wet) * random.gamma(2, 3, 6000)
    errors, coverages = [], []
    for seed in range(3):
        model = UQRegressor("base", random_state=seed, **QUICK).fit(x[:3000], rain[:3000])
        answers = model.export_.predict(x[3000:], exceeds=[0])
        assert ((answers["median"] == 0) == (answers["p_above_0"] <= 0.5)).all()
        errors.append((answers["p_above_0"] - wet[3000:]).abs().mean())
        coverages.append(rain[3000:].between(answers["lower"], answers["upper"]).mean())
    assert np.mean(errors) < 0.06
    assert np.mean(coverages) >= 0.89


def weighted_and_repeated(y):
    """The same rows, once with weights and once with as many copies."""
    weight = np.arange(len(y)) % 3 + 1.0
    copies = np.repeat(np.arange(len(y)), weight.astype(int))
    x = np.random.default_rng(0).normal(size=(len(y), 2)).astype(np.float32)
    return Rows.of(x, y, weight=weight), Rows.of(x, y).take(copies)


def test_a_weight_of_two_is_the_row_twice_in_the_loss():
    stack, losses = Stack.of([torch.nn.Sequential(torch.nn.Linear(2, 2))]), []
    for rows in weighted_and_repeated(np.arange(30) % 2):
        y = Target(classes=2).packed(pack(rows))
        source = BatchSource(torch.from_numpy(rows.x)[None], y[None])
        objective = Objective(Categorical(), source, source, Training())
        losses.append(objective.loss(stack, *next(source.in_order(1))).item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("task", [Classification(["a", "b"]), Counting()])
def test_a_weight_of_two_is_the_row_twice_in_the_metrics(task):
    found = []
    for rows in weighted_and_repeated(
        (np.arange(90) % 5 < 2).astype(int if task.classes else float)
    ):
        predictive = one_member(np.exp(rows.x[:, 0]), 0.3)
        if task.classes:
            predictive = ClassPredictive(
                torch.from_numpy(rows.x)[None].double(), torch.ones(1).double()
            )
        scores = task.answers(Calibrator(coverage=0.9), predictive, rows).scores()
        means = {
            name: mean(values, rows.weight) for name, values in scores.items() if values.ndim == 1
        }
        named = {name: mean for name, mean in means.items() if name[0] != "_"}
        found.append(named | task.summarise(scores, rows, Evaluation()))
    assert found[0] == pytest.approx(found[1], rel=1e-6)
    if task.classes:
        expected = roc_auc_score(rows.y, rows.x[:, 1] - rows.x[:, 0])
        assert found[0]["roc_auc"] == pytest.approx(expected)


def test_a_weighted_bound_covers_the_weighted_population():
    """Scores are uniform and weigh as much as they are large, so a bound b covers b squared."""
    random = np.random.default_rng(0)
    bounds = np.array([bound(scores, 0.9, None, scores) for scores in random.random((400, 300))])
    assert 0.9 <= np.square(bounds).mean() < 0.915


@pytest.mark.parametrize("method", ["base", "laplace", "linear", "forest", "boosted_trees"])
def test_weights_move_what_a_model_learns(method):
    """Half of the rows are of each class, and one class weighs four times as much."""
    y = np.arange(1200) % 2
    x = pd.DataFrame({"noise": np.random.default_rng(0).normal(size=1200), "share": 1 + 3 * y})
    model = UQClassifier(method, weight="share", **QUICK).fit(x, y)
    assert model.predict_proba(x[["noise"]])[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_the_guides_estimator(study):
    names = {}
    with chdir(study.folder.parent):
        exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], names)
    assert names["model"].predict(NEW).sum() == pytest.approx(EXPECTED.sum(), rel=0.08)


def lopsided(rows=1200):
    """A third of the rows weigh eight times as much, and no input tells which."""
    heavy = np.arange(rows) % 3 == 0
    random = np.random.default_rng(0)
    x = pd.DataFrame({"x": random.normal(size=rows), "shop": random.choice(list("ab"), rows)})
    return x, heavy, np.where(heavy, 8.0, 1.0)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_sample_weights_of_any_size_count_as_a_weight_column_does(scale):
    x, heavy, weights = lopsided()
    model = UQClassifier("linear").fit(x, heavy, sample_weight=scale * weights)
    probabilities = model.predict_proba(x)
    assert probabilities[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    by_column = UQClassifier("linear", weight="w").fit(x.assign(w=weights), heavy)
    np.testing.assert_allclose(probabilities, by_column.predict_proba(x), atol=1e-3)


def test_weights_reach_the_confusion_matrix_and_unlabelled_rows_need_none(tmp_path):
    x, heavy, weights = lopsided()
    frame = x.assign(w=weights, y=np.where(heavy, "yes", "no"))
    unlabelled = frame[:5].assign(w=np.nan, y=None)
    file = save_clean(pd.concat([unlabelled, frame]), tmp_path / "rows.csv")
    study = Study(tmp_path / "study", "--data", file, "--target", "y", "--weight", "w")
    study.set(methods={"linear": {}}, repeats=1, data__split={}, blend__enabled=False)
    study.set(export__method="linear", evaluation__costs={"yes": {"no": 2}}, tune__epochs=3)
    study.stages("check", "prepare", "tune", "train base", "train linear", "evaluate")
    confusion = np.array(study.json("build/findings.json")["decisions"]["confusion"])
    assert confusion.sum(1) / confusion.sum() == pytest.approx([0.2, 0.8], abs=0.02)


def test_a_student_is_taught_more_on_heavy_rows():
    x, heavy, weights = lopsided()
    schema = UQClassifier("linear").fit(x, heavy).export_.metadata.inputs
    _, sources = made_up_rows(schema.read_frame(x).x, schema, 5000, 0, weights)
    assert heavy[sources[len(x) :]].mean() == pytest.approx(0.8, abs=0.03)


def test_weights_reach_the_level_means_of_the_trees():
    """The heavy rows of level 1 lie above those of level 2, and the light ones below."""
    level, heavy = np.arange(400) % 2 + 1, np.arange(400) % 4 < 2
    y = np.where((level == 1) == heavy, 1.0, -1.0)
    rows = Rows.of(level[:, None].astype(np.float32), y, weight=np.where(heavy, 1.6, 0.4))
    means = level_means(rows, InputSpec(shape=[1], categories=[3]))
    assert np.abs(means) == pytest.approx([0, 0.6, 0.6], abs=0.06)
