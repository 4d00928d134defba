"""What ships: the cheapest candidate that serves the purpose, judged as it would ship."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from customers import save_clean
from problems import compared, lineup_of, results_of, trained_study

from uqstudy.calibration.settings import Evaluation
from uqstudy.errors import UserError
from uqstudy.evaluation import costs
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.fitness import Fitness
from uqstudy.evaluation.lineup import Lineup
from uqstudy.evaluation.method import MethodEvaluator
from uqstudy.evaluation.queries import Queries
from uqstudy.evaluation.results import Form
from uqstudy.evaluation.selection import Choice, rated_forms_of
from uqstudy.evaluation.shipment import Shipment, ship
from uqstudy.options import parse
from uqstudy.report.first_screen import quality, what_ships
from uqstudy.report.verdicts import purposes_table
from uqstudy.study.settings import Settings
from uqstudy.tasks.intervals import pseudo_values, standard_error
from uqstudy.tasks.metrics import METRICS
from uqstudy.tasks.statistics import mean

WOBBLE = np.resize([1.0, -1.0], 20) * 19**0.5  # whose mean has a standard error of 1


def decided(methods, folds=1, purpose="familiar", metric="nll", **settings):
    """A method has a value, a cost and, optionally, a standard error and a gain from averaging."""
    candidates = {}
    for key, (value, cost, error, gain) in {k: (*m, 0, 0)[:4] for k, m in methods.items()}.items():
        forms = [
            Form(models=n, latency_ms=n * cost, predict_cost=n * cost) for n in range(1, folds + 1)
        ]
        fitness = Fitness(
            by_block={purpose: value + error * WOBBLE}, shift_terms={}, averaging_gain=gain
        )
        candidates[key] = rated_forms_of(forms, fitness, purpose)
    return Choice(candidates, METRICS[metric], Evaluation(**settings)).selection("validation")


@pytest.mark.parametrize(("tolerance", "winner"), [(0, "big"), (0.01, "mid"), (0.021, "base")])
def test_the_cheapest_candidate_within_the_tolerance_ships(tolerance, winner):
    decision = decided({"base": (1.02, 1), "mid": (1.005, 2), "big": (1, 6)}, tolerance=tolerance)
    assert decision.method == winner
    if winner == "mid":
        assert "big, does 0.5% better for 3.0× the cost" in decision.given_up


@pytest.mark.parametrize(
    ("cost", "error", "winner"), [(164, 0.04, "base"), (164, 0.01, "blend"), (2, 0.04, "blend")]
)
def test_a_dear_lead_must_be_beyond_the_noise(cost, error, winner):
    assert decided({"base": (1.05, 1, error), "blend": (1, cost)}).method == winner


def test_a_dear_best_does_not_excuse_falling_behind_a_cheap_one():
    methods = {"base": (1.05, 1, 0.04), "mid": (1.002, 5), "blend": (1, 300)}
    assert decided(methods).method == "mid"


def test_a_tie_is_not_called_a_lead():
    decision = decided({"base": (0.05801, 1), "big": (0.058, 5)})
    assert "does as well for 5.0×" in decision.given_up


def test_a_higher_value_may_be_better():
    methods = {"base": (0.7, 1), "big": (0.9, 5)}
    decision = decided(methods, folds=5, purpose="novelty", metric="ood_auroc")
    assert (decision.method, decision.models) == ("big", 1)


def test_candidates_compete_as_the_averages_that_would_ship():
    methods = {"base": (1.1, 1, 0, 0.11), "big": (1.0, 5, 0, 0.005)}
    assert decided(methods).method == "big"
    averaged = decided(methods, folds=5)
    assert (averaged.method, averaged.models) == ("base", 4)
    assert decided({"big": methods["big"]}, folds=5).models == 2


def test_the_latency_limit():
    methods = {"base": (2, 1), "big": (1, 5)}
    tight, impossible = (decided(methods, max_latency_ms=limit) for limit in (2, 0.5))
    assert (tight.method, impossible.method) == ("base", None)
    assert "Over the limit of 2 ms: big" in tight.reason
    assert "Nothing fits" in impossible.reason


def test_time_spent_waiting_for_the_processor_is_no_cost():
    assert costs._quickest(lambda: time.sleep(0.02)) < 0.01


def test_pseudo_values_have_the_mean_and_the_error_of_clustered_rows():
    random = np.random.default_rng(0)
    values, weights, cells = (
        random.normal(size=200),
        random.random(200),
        random.integers(12, size=200),
    )
    pseudo = pseudo_values(values, weights, cells, 12)
    assert pseudo.mean() == pytest.approx(mean(values, weights))
    assert standard_error(pseudo) == pytest.approx(standard_error(values, cells, weights))


@pytest.mark.parametrize("source", ["synthetic", "gap"])
def test_the_gain_from_averaging_is_what_test_rows_then_show(source):
    settings, data, trained = trained_study(
        data={"source": source, "rows": 6000, "split": {"folds": 4, "test": 0.8}},
        repeats=4,
        training={
            "epochs": 2,
            "lr": 0.05 if source == "synthetic" else 0.01,
            "schedule": "constant",
            "keep": "last",
        },
        export={"method": "base"},
    )
    lineup = lineup_of(settings, data, trained)
    evaluator, base = MethodEvaluator(lineup), lineup.methods["base"]
    standing = evaluator.standing(base)
    assert standing.by_block.mean() == pytest.approx(standing.loss)
    results = compared(settings, lineup)
    one, averaged = (
        row.means[results.terms.loss] for row in (results.methods["base"], results.shipped)
    )
    estimate = evaluator.fitness(base, standing).averaging_gain / standing.loss
    assert estimate == pytest.approx(1 - averaged / one, rel=0.5)


@pytest.fixture(scope="module")
def digits():
    return trained_study(
        data={"source": "digits", "hold_out": [8], "split": {"folds": 3}},
        repeats=3,
        training={"epochs": 15, "lr": 0.01, "keep": "last"},
        methods={"linear": {}, "forest": {}},
    )


def for_purpose(study, **evaluation):
    _, data, trained = study
    lineup = Lineup.of(trained, data, Evaluation(**evaluation))
    return compare(lineup, blend=True), lineup


def test_the_purpose_decides_what_ships_and_the_first_table_names_it(digits):
    results = {
        name: for_purpose(digits, purpose=name, tolerance=0)[0]
        for name in ("familiar", "shift", "novelty")
    }
    for place, (purpose, found) in enumerate(results.items()):
        assert found.exported == found.choices[purpose] == found.selection.method
        (row,) = (row for row in purposes_table(found).rows if "ships" in row[1])
        assert row == purposes_table(found).rows[place] and row[1].startswith(found.exported)
    shifted = {name: found.shipped.means["shift_loss"] for name, found in results.items()}
    assert shifted["shift"] < shifted["familiar"]
    novelty = results["novelty"].methods
    assert (
        results["novelty"].shipped.means["novel_auroc"]
        == novelty[results["novelty"].exported].repeats[0]["novel_auroc"]
    )
    assert (
        novelty[results["novelty"].exported].means["novel_auroc"]
        > novelty["linear"].means["novel_auroc"]
    )


def test_your_own_metric_may_decide(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "def doubt(y, answers):\n    return answers['aleatoric'].mean()\n"
    )
    doubts = {}
    for better in ("higher", "lower"):
        metrics = {"doubt": {"function": "mine.py:doubt", "better": better}}
        results, _ = for_purpose(digits, purpose="doubt", metrics=metrics)
        doubts[better] = results.methods[results.exported].means["doubt"]
    assert doubts["higher"] > 1.1 * doubts["lower"]


def test_a_held_out_class_is_headlined_and_novelty_finds_it_like_the_entropy(digits):
    results, lineup = for_purpose(digits)
    assert results.rankings["novelty"].metric.name == "novel_auroc"
    means, margins = results.shipped.means, results.shipped.margins
    novelty, entropy = (f"novel_auroc_{score}_calibrated" for score in ("shipped", "total"))
    assert means[novelty] > max(
        means[entropy] - margins[entropy], means["novel_auroc_distance"] + 0.05
    )
    assert means["unfamiliar_share_calibrated"] < 0.09
    far = replace(lineup.rows.data.test, x=30 * lineup.rows.data.test.x, novelty=None)
    assert all(part.unfamiliar.all() for part in ship(Shipment.of(results), lineup).answers(far))


def test_the_rows_that_choose_are_not_those_that_are_reported(digits):
    data = digits[1]
    reported = Queries.of(data, 0).sets
    for fold in data.held_out_folds:
        choosing = Queries.for_choice(data, 0, fold).sets
        assert not set(choosing["dropped"].number) & set(reported["dropped"].number)
        assert not {row.tobytes() for row in choosing["novel"].x} & {
            row.tobytes() for row in reported["novel"].x
        }


@pytest.mark.parametrize(
    ("evaluation", "message"),
    [
        ({"purpose": "shfit"}, "evaluation.purpose: unknown purpose 'shfit'.*shift"),
        ({"purpose": "novelty"}, "evaluation.purpose: novelty needs novel rows"),
        ({"shifts": {"noise": "a.csv"}}, "evaluation.shifts.noise: needs a name"),
    ],
)
def test_a_purpose_that_cannot_be_served_is_refused(evaluation, message):
    with pytest.raises(UserError, match=message):
        parse(Settings, {"evaluation": evaluation})


@pytest.mark.parametrize(("signal", "clear"), [(0.15, False), (3, True)])
def test_a_small_lead_over_guessing_is_not_presented_as_one(signal, clear, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    file = save_clean(pd.DataFrame({"x": x, "y": signal * x + noise > 0}), tmp_path / "t.csv")
    data = {"source": "table", "path": str(file), "target": "y"}
    results = results_of(data=data, repeats=1, training={"epochs": 20})
    assert clear != any(words in quality(results) for words in ("within chance", "no better"))
    assert what_ships(results, False) == "The export is a plain neural network (base)."
