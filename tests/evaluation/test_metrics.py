import numpy as np
import pytest
import torch
from problems import answers, held_out
from scipy import stats
from sklearn import metrics as reference

from uqstudy import ClassPredictive
from uqstudy.calibration.settings import Evaluation
from uqstudy.evaluation.results import MethodResults
from uqstudy.report.tables import estimate
from uqstudy.tasks.intervals import margin, p_value, share_estimate, standard_error
from uqstudy.tasks.statistics import aurc, auroc, average_precision, ece

RANDOM = np.random.default_rng(0)


def test_a_confidence_of_one_is_in_the_last_bin():
    assert ece(np.array([0.92, 1.0]), np.array([1.0, 0])) == pytest.approx(0.46)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_auroc_at_any_scale(scale):
    assert auroc(scale * np.array([20, 30]), scale * np.array([25, 40])) == 0.75


def test_auroc_with_ties_agrees_with_scikit_learn():
    scores, unfamiliar = RANDOM.integers(5, size=200), RANDOM.random(200) < 0.3
    expected = reference.roc_auc_score(unfamiliar, scores)
    assert auroc(scores[~unfamiliar], scores[unfamiliar]) == pytest.approx(expected)


def test_average_precision_with_ties_agrees_with_scikit_learn():
    scores, positive = RANDOM.integers(5, size=200), RANDOM.random(200) < 0.3
    expected = reference.average_precision_score(positive, scores)
    assert average_precision(positive, scores) == pytest.approx(expected)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_shares_interval_is_the_exact_binomial_one(hits):
    estimate, expected = share_estimate(hits, 20), stats.binomtest(hits, 20).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


def test_an_interval_over_repeats_stays_within_0_and_1():
    method = MethodResults.model_construct(
        repeats=[{"accepted_share": 0.504}], margins={"accepted_share": 1.084}
    )
    assert estimate(method, "accepted_share") == "0.504 (0.000 to 1.000)"


def test_aurc():
    errors = np.repeat([0.0, 1], [90, 10])
    for order in (errors, errors[::-1], RANDOM.permutation(errors)):
        assert aurc(np.ones(100), order) == pytest.approx(0.1)
    assert aurc(np.array([3, 1, 2]), np.array([1.0, 0, 0])) == pytest.approx(1 / 9)


def test_class_metrics_agree_with_scikit_learn():
    predictive = ClassPredictive(torch.randn(3, 200, 4).double(), torch.ones(3).double() / 3)
    y, probs = torch.randint(4, (200,)), predictive.probs.numpy()
    part = answers(held_out(predictive, y))
    scores = part.scores()
    ours = {name: values.mean() for name, values in scores.items()}
    ours |= part.task.summarise(scores, part.rows, Evaluation())
    assert ours["nll"] == pytest.approx(reference.log_loss(y, probs))
    assert ours["brier"] == pytest.approx(reference.brier_score_loss(y, probs, scale_by_half=False))
    assert ours["accuracy"] == reference.accuracy_score(y, probs.argmax(1))
    one_hot, decided = np.eye(4)[y], probs.argmax(1)
    assert ours["recall"] == pytest.approx(reference.recall_score(y, decided, average="macro"))
    assert ours["precision"] == pytest.approx(
        reference.precision_score(y, decided, average="macro")
    )
    assert ours["roc_auc"] == pytest.approx(reference.roc_auc_score(one_hot, probs))
    assert ours["pr_auc"] == pytest.approx(reference.average_precision_score(one_hot, probs))
    assert ours["aleatoric"] + ours["epistemic"] == pytest.approx(
        stats.entropy(probs, axis=1).mean()
    )


def test_intervals_over_repeats():
    assert margin([1, 2, 3]) == pytest.approx(2.484, abs=1e-3)
    assert margin([1]) is None


def test_two_sources_of_error_add_as_in_welchs_test_or_more_cautiously():
    one, other = RANDOM.normal(size=5), RANDOM.normal(size=40)
    ours = p_value(one.mean() - other.mean(), standard_error(one), standard_error(other))
    welch = stats.ttest_ind(one, other, equal_var=False)
    assert welch.pvalue <= ours <= 2 * stats.t.sf(abs(welch.statistic), 4)
