"""Known answers for the verdicts, and their error rates in simulated studies."""

import numpy as np
import pytest
from problems import results_of
from scipy import stats

from uqstudy.data.rows import Rows
from uqstudy.evaluation.ranking import RISK_WITH_BASE, Differences
from uqstudy.evaluation.verdicts import Purpose, needed_for
from uqstudy.report.verdicts import purposes_table, verdict_columns
from uqstudy.tasks.intervals import verdict_on
from uqstudy.tasks.metrics import METRICS

METHODS, STUDIES = 11, 300


def ranking_of(losses, groups=None, metric="nll", margin=0.05):
    """`losses` are (methods, repeats, rows). The methods are named "0", "1" and so on."""
    values = {str(number): of_method for number, of_method in enumerate(losses)}
    purpose = Purpose(METRICS[metric], Rows.of(np.zeros(losses[0].shape[1]), group=groups))
    return Differences(values, purpose, margin).ranking(list(values))


def simulated(random, truth, repeats, rows, seed_noise, groups=None):
    """Rows differ in hardness, methods in the rows that suit them, and seeds in both ways."""
    units = np.arange(rows) if groups is None else groups
    hardness = random.exponential(size=rows)[units]
    suits = 1 + 0.3 * random.standard_normal((METHODS, 1, rows))[:, :, units]
    noise = np.broadcast_to(seed_noise, METHODS)[:, None, None]
    of_seeds = noise * random.standard_normal((METHODS, repeats, 1))
    jitter = 5 * noise * random.standard_normal((METHODS, repeats, rows))
    return hardness * suits * (np.reshape(truth, (-1, 1, 1)) + of_seeds + jitter)


def verdicts_of(ranking):
    return {gap.verdict for gap in (*ranking.from_base.values(), *ranking.from_best.values())}


@pytest.mark.parametrize(
    ("gain", "margin", "verdict"),
    [
        (-0.084, 0.055, "worse"),
        (0.103, 0.048, "better"),
        (0.0, 0.001, "equivalent"),
        (0.002, 0.001, "equivalent"),
        (0.006, 0.014, "unresolved"),
        (0.5, None, "unresolved"),
    ],
)
def test_the_interval_decides(gain, margin, verdict):
    assert verdict_on(gain, margin, negligible=0.004) == verdict


def test_two_single_models_get_the_paired_t_interval():
    base, other = np.random.default_rng(0).normal(size=(2, 1, 50))
    interval = stats.ttest_rel(other[0], base[0]).confidence_interval(1 - RISK_WITH_BASE)
    assert ranking_of([base, other]).from_base["1"].ends == pytest.approx(tuple(interval))


def test_a_lead_must_hold_over_both_reruns_and_rows():
    base = np.full((3, 40), 1.0)
    steady, one_row, one_rerun = base - 0.1, base.copy(), base.copy()
    one_row[:, 0], one_rerun[0] = -3, 0.7
    gaps = ranking_of([base, steady, one_row]).from_base
    assert [gap.verdict for gap in gaps.values()] == ["better", "unresolved"]
    assert ranking_of([base, one_rerun]).from_base["1"].verdict == "unresolved"


def test_higher_may_be_better_and_bold_needs_a_win_over_the_base():
    ranking = ranking_of(
        [np.full((1, 9), auroc) for auroc in (0.6, 0.9, 0.89, 0.7, 0.5)], None, "ood_auroc"
    )
    assert (ranking.best, ranking.winners) == ("1", ["1", "2"])
    assert ranking.from_base["4"].verdict == "worse"


def test_half_the_width_takes_four_times_as_much():
    assert needed_for(0.5, of_rows=1, of_reruns=0, repeats=3).model_dump() == {
        "rows": 4,
        "repeats": 3,
    }
    assert needed_for(0.5, of_rows=0, of_reruns=1, repeats=3).model_dump() == {
        "rows": 1,
        "repeats": 12,
    }
    assert needed_for(0.5, of_rows=1, of_reruns=1, repeats=3).model_dump() == {
        "rows": 4,
        "repeats": 12,
    }


@pytest.mark.parametrize("repeats", [2, 3, 5])
@pytest.mark.parametrize("case", ["plain", "groups", "unequal noise", "no seed noise", "blocks"])
def test_under_a_true_null_few_studies_call_any_difference_clear(repeats, case):
    random, groups = np.random.default_rng(0), np.arange(300) // 10 if case == "groups" else None
    noise = {"unequal noise": np.geomspace(0.01, 0.15, METHODS), "no seed noise": 0}.get(case, 0.05)
    rows = 10 if case == "blocks" else 300
    studies = (simulated(random, 1, repeats, rows, noise, groups) for _ in range(STUDIES))
    clear = [verdicts_of(ranking_of(losses, groups)) & {"better", "worse"} for losses in studies]
    assert np.mean(list(map(bool, clear))) <= 0.05


@pytest.mark.parametrize("repeats", [2, 3, 5])
def test_a_gap_just_beyond_the_margin_is_seldom_called_equivalent(repeats):
    random, truth = np.random.default_rng(1), [1] + [1.051] * (METHODS - 1)
    studies = (simulated(random, truth, repeats, 1000, 0.01) for _ in range(STUDIES))
    gaps = [ranking_of(losses).from_base.values() for losses in studies]
    assert np.mean([any(gap.verdict == "equivalent" for gap in study) for study in gaps]) <= 0.05


def test_a_gap_of_a_fifth_is_found_with_three_repeats():
    random, truth = np.random.default_rng(2), [1, 0.8] + [1] * (METHODS - 2)
    studies = (simulated(random, truth, 3, 10_000, 0.05) for _ in range(STUDIES))
    found = [ranking_of(losses).from_base["1"].verdict == "better" for losses in studies]
    assert np.mean(found) >= 0.85


def test_a_copy_of_the_base_is_equivalent_among_methods_that_vary():
    losses = simulated(np.random.default_rng(0), 1, 5, 100, 0.05)
    losses[1] = losses[0]
    copy = ranking_of(losses).from_base["1"]
    assert (copy.margin, copy.verdict) == (0, "equivalent")


def test_one_erratic_method_does_not_hide_the_gaps_between_others():
    random, truth = np.random.default_rng(3), [1, 0.85] + [1] * (METHODS - 2)

    def study():
        losses = simulated(random, truth, 5, 2000, 0.02)
        losses[-1] += 0.5 * random.standard_normal((5, 1))
        return ranking_of(losses).from_base["1"].verdict

    assert np.mean([study() == "better" for _ in range(50)]) >= 0.9


@pytest.mark.parametrize("source", ["synthetic", "diabetes"])
def test_a_study_has_a_verdict_on_every_method_for_each_purpose(source):
    methods = {"full_ensemble": {}, "linear": {}}
    results = results_of(
        data={"source": source}, repeats=2, training={"epochs": 5}, methods=methods
    )
    assert list(results.rankings) == ["familiar", "shift", "novelty", "rejection"]
    assert len(purposes_table(results).rows) == 4
    means = {key: method.means for key, method in results.methods.items()}
    for purpose in ("shift", "novelty", "rejection"):
        ranking = results.rankings[purpose]
        name, gap = ranking.metric.name, ranking.from_base["linear"]
        assert gap.mean == pytest.approx(means["linear"][name] - means["base"][name])
    by_kind = [means["base"][f"shift_loss_{kind}"] for kind in ("noise", "dropped", "rescaled")]
    assert means["base"]["shift_loss"] == pytest.approx(np.mean(by_kind))
    assert means["base"]["shift_loss"] > means["base"][results.terms.loss]
    table = verdict_columns(results)
    for low, high, verdict in zip(table["low"], table["high"], table["verdict"], strict=True):
        assert verdict == "equivalent" or (low < 0 < high) == (verdict == "unresolved")


def test_without_folds_each_repeat_has_its_own_validation_loss():
    results = results_of(data={"source": "synthetic"}, repeats=3, training={"epochs": 2})
    losses = [repeat["validation_loss"] for repeat in results.methods["base"].repeats]
    assert len(set(losses)) == 3
    assert results.rated_forms["base"].value == pytest.approx(
        losses[0]
    )  # which is the one that ships
