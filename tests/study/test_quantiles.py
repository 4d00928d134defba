"""Every quantile holds, whatever shape the model assumes, and no guess clips an interval."""

import numpy as np
import pandas as pd
import pytest
from commands import exit_code, saved
from studies import Study

import uqstudy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"folds": 2, "training": {"epochs": 15}, "tune": {"candidates": 2, "folds": 2}}
LEVELS = [0.1, 0.25, 0.75]
NOISES = {
    "exponential": lambda random, rows: random.exponential(size=rows),
    "log-normal": lambda random, rows: -random.lognormal(0, 0.8, rows),
}


def skewed(rows, seed, noise="exponential"):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(y=2 * frame["a"] + NOISES[noise](random, rows))


def shares_below(export, rows):
    answers = export.predict(rows, quantiles=LEVELS)
    return [(rows["y"] <= answers[f"q_{level}"]).mean() for level in LEVELS]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "linear"},
        {"method": "boosted_trees"},
        {"method": "base", "network": {"output": "gaussian"}, **QUICK},
    ],
    ids=lambda arguments: arguments["method"],
)
def test_quantiles_hold_on_skewed_noise_and_never_cross(arguments, noise):
    train, new = skewed(4000, 0, noise), skewed(20_000, 1, noise)
    export = uqstudy.UQRegressor(**arguments).fit(train[["a", "b"]], train["y"]).export_
    assert shares_below(export, new) == pytest.approx(LEVELS, abs=0.025)
    levels = np.arange(1, 100) / 100
    answers = export.predict(new[:300], quantiles=levels)
    assert (answers.filter(regex="^q_").diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)
    ends = answers[["q_0.05", "q_0.5", "q_0.95"]]
    np.testing.assert_allclose(ends, answers[["lower", "median", "upper"]], atol=1e-6)


def test_recalibrating_follows_a_new_shape(tmp_path):
    train = skewed(3000, 0, "log-normal")
    uqstudy.UQRegressor("linear").fit(train[["a", "b"]], train["y"] + 2.4).save(tmp_path / "old")
    file = saved(skewed(4000, 2), tmp_path)
    assert exit_code("recalibrate", tmp_path / "old", file, "-o", tmp_path / "new") == 0
    shares = shares_below(uqstudy.load_export(tmp_path / "new"), skewed(20_000, 1))
    assert shares == pytest.approx(LEVELS, abs=0.025)


@pytest.mark.parametrize("method", ["linear", "forest"])
def test_a_value_that_holds_all_the_mass_is_not_exceeded(method):
    x = pd.DataFrame({"size": np.arange(900) % 3, "other": np.random.default_rng(0).random(900)})
    model = uqstudy.UQRegressor(method, task="regression").fit(x, 1.0 + 2 * x["size"])
    answers = model.export_.predict(x[:3], exceeds=[1, 2.5, 3, 5])
    expected = [[0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]
    np.testing.assert_allclose(answers.filter(like="p_above"), expected, atol=0.02)


def test_a_target_that_has_not_been_negative_yet_is_not_clipped(tmp_path):
    def balances(least, most):
        random = np.random.default_rng(least)
        spent = random.uniform(least, most, 1000)
        return pd.DataFrame({"spent": spent, "y": 105 - spent + random.normal(size=1000)})

    train, later = balances(0, 100), balances(100, 115)
    assert train["y"].min() > 0 > later["y"].median()
    study = Study(tmp_path / "study", "--data", saved(train, tmp_path), "--target", "y")
    assert study.params()["data"]["target_range"] is None
    model = uqstudy.UQRegressor("linear").fit(train[["spent"]], train["y"])
    lower, upper = model.predict_interval(later).T
    assert later["y"].between(lower, upper).mean() > 0.85
