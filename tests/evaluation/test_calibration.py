import math

import numpy as np
import pytest
import torch
from problems import answers, held_out, task_for
from scipy import stats

from uqstudy import ClassPredictive
from uqstudy.calibration import fitting
from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.guarantees import bound
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.thresholds import Outcomes, certified_threshold, recall_threshold
from uqstudy.calibration.validation import Validation
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.outputs.gaussian import Point

ONE = torch.ones(1).double()


def fit_calibrator(validation, calibration, settings, out_of_fold=False):
    task, start = task_for(validation[0]), Calibrator(coverage=0.5)
    return fitting.fit_calibrator(
        task, start, settings, Validation([validation], out_of_fold), calibration
    )


def overconfident_classes(rows):
    z = torch.randn(rows, 8).double()
    return held_out(ClassPredictive(3 * z[None], ONE), torch.multinomial(z.softmax(1), 1)[:, 0])


def overconfident_values(rows, noise=torch.randn, **fields):
    mean, sd = torch.randn(rows).double(), torch.rand(rows).double() + 0.1
    params = torch.stack([mean, sd], 1)[None]
    return held_out(
        DensityPredictive.of(params, ONE, Point()), mean + 3 * sd * noise(rows), **fields
    )


@pytest.mark.parametrize("make", [overconfident_classes, overconfident_values])
def test_a_model_three_times_too_sure_is_softened_by_three(make):
    assert Validation([make(5000), make(5000)]).temperature == pytest.approx(3, rel=0.05)


def test_conformal_bound():
    assert bound(np.arange(1.0, 20), 0.9) == 18
    assert bound(np.arange(1.0, 9), 0.9) == math.inf
    calibrator = fit_calibrator(overconfident_classes(50), overconfident_classes(8), Evaluation())
    assert calibrator.bound is None
    assert "no finite conformal bound at 90% coverage: it takes 9" in calibrator.notes[0]


def test_sets_and_intervals_cover_as_promised_over_many_data_sets():
    def skewed(rows):
        return overconfident_values(rows, lambda n: torch.empty(n).exponential_() - 1)

    sets, intervals = [], []
    for _ in range(300):
        for make, covered in ((overconfident_classes, sets), (skewed, intervals)):
            calibrator = fit_calibrator(make(30), make(39), Evaluation(coverage=0.8))
            covered += answers(make(100), calibrator).covered.tolist()
    assert [np.mean(sets), np.mean(intervals)] == pytest.approx([0.8, 0.8], abs=0.012)


@pytest.mark.parametrize(("floor", "slope"), [(0, 0.2), (0.04, 0.04), (0.052, 0)])
def test_the_reject_threshold_holds_at_95_percent_over_many_data_sets(floor, slope):
    random = np.random.default_rng(0)

    def outcomes():
        rejection_score = random.random(2000)
        return Outcomes(rejection_score, random.random(2000) < floor + slope * rejection_score)

    found = [certified_threshold(outcomes(), outcomes(), 0.05) for _ in range(1000)]
    true_errors = [floor + slope * min(t, 1) / 2 for t in found if t is not None]
    broken = sum(error > 0.05 for error in true_errors)
    assert stats.binomtest(broken, 1000, 0.05, "greater").pvalue > 0.01
    if floor == 0:  # a guarantee that accepts nothing would hold too
        assert len(true_errors) > 700
        assert np.mean(true_errors) > 0.025


@pytest.mark.parametrize("rows", [50, 298, 299])
def test_an_error_of_one_percent_takes_299_error_free_rows(rows):
    sure = ClassPredictive(torch.tensor([5.0, 0]).double().expand(1, rows, 2), ONE)
    part = held_out(sure, torch.zeros(rows, dtype=torch.long))
    calibrator = fit_calibrator(part, part, Evaluation(max_error=0.01))
    assert answers(part, calibrator).accepted.tolist() == [rows == 299] * rows
    if rows < 299:
        assert "cannot be certified" in calibrator.notes[0]
        assert "299 calibration rows" in calibrator.notes[0]


def test_a_real_targets_error_is_in_its_units():
    settings = Evaluation(max_error=1.5, coverage=0.9)
    calibrator = fit_calibrator(overconfident_values(5000), overconfident_values(5000), settings)
    test = answers(overconfident_values(50_000), calibrator)
    assert (
        0.06 < ((test.uncalibrated.mean - test.y).abs()[test.accepted] > 1.5).double().mean() < 0.1
    )


def test_without_calibration_rows_the_guarantees_are_off():
    calibrator = fit_calibrator(overconfident_classes(50), None, Evaluation())
    assert calibrator.bound is None
    assert "the guarantees are off" in calibrator.notes[0]


@pytest.mark.parametrize("calibration_rows", [0, 8])
def test_with_too_few_calibration_rows_out_of_fold_rows_set_the_bound(calibration_rows):
    calibration = overconfident_classes(calibration_rows) if calibration_rows else None
    calibrator = fit_calibrator(overconfident_classes(3000), calibration, Evaluation(), True)
    covered = answers(overconfident_classes(20_000), calibrator).covered
    assert covered.double().mean() == pytest.approx(0.9, abs=0.015)
    assert "coverage is approximate" in calibrator.notes[0]


def rare_class(rows, share=0.05):
    """Class 1 is rare, and its logit is 2 higher on its own rows."""
    y = (torch.rand(rows) < share).long()
    logit = 2 * (2 * y - 1 + torch.randn(rows)).double() + math.log(share / (1 - share))
    return held_out(ClassPredictive(torch.stack([0 * logit, logit], 1)[None], ONE), y)


def test_a_miss_that_costs_five_false_alarms_puts_the_threshold_at_a_sixth():
    costs = {"1": {"0": 5}}
    calibrator = fit_calibrator(rare_class(100), None, Evaluation(costs=costs))
    p = torch.tensor([0.16, 0.17]).double()
    predictive = ClassPredictive(torch.stack([1 - p, p], 1).log()[None], ONE)
    assert answers(
        held_out(predictive, torch.arange(2)), calibrator.uncalibrated()
    ).decision.tolist() == [0, 1]


@pytest.mark.parametrize("rows", [28, 29])
def test_a_recall_of_90_percent_takes_29_rows_of_the_class(rows):
    part = rare_class(rows, 0.999999)
    calibrator = fit_calibrator(rare_class(100), part, Evaluation(min_recall={1: 0.9}))
    assert calibrator.recall.certified == (rows == 29)
    if rows == 28:
        assert "29 calibration rows of the class '1', and there are 28" in calibrator.notes[0]
    else:
        assert answers(part, calibrator).decision.all()


@pytest.mark.parametrize("rows", [29, 46, 300])
def test_the_recall_holds_at_95_percent_over_many_data_sets(rows):
    samples = np.random.default_rng(0).random((4000, rows))  # the recall at t is then 1 - t
    broken = sum(recall_threshold(sample, 0.9) > 0.1 for sample in samples)
    assert stats.binomtest(broken, 4000, 0.05, "greater").pvalue > 0.01
    assert broken > 0.02 * 4000  # a threshold of 0 would hold too


def test_coverage_by_class_holds_for_a_rare_class_over_many_data_sets():
    found = {None: [], "class": []}
    for _ in range(150):
        validation, calibration, test = rare_class(200), rare_class(600), rare_class(2000)
        for by, coverages in found.items():
            calibrator = fit_calibrator(validation, calibration, Evaluation(coverage_by=by))
            calibrated = answers(test, calibrator)
            coverages.append(
                [calibrated.covered[calibrated.y == code].double().mean() for code in (0, 1)]
            )
    assert np.mean(found[None], 0)[1] < 0.6
    common, rare = np.mean(found["class"], 0)
    assert common > 0.9
    assert 0.89 < rare < 0.93


def test_a_class_with_too_few_rows_is_in_every_set():
    calibrator = fit_calibrator(rare_class(200), rare_class(60), Evaluation(coverage_by="class"))
    assert answers(rare_class(500), calibrator).sets[:, 1].all()
    assert "in every prediction set: '1'" in calibrator.notes[0]


def test_coverage_by_group_holds_over_many_data_sets_and_an_unseen_group_is_cautious():
    def grouped(rows, names):
        group = np.array(names, dtype=object)[np.arange(rows) % 2]
        noise = torch.tensor([0.2, 2])[torch.arange(rows) % 2]
        return overconfident_values(rows, lambda n: noise * torch.randn(n), cells={"site": group})

    coverages = []
    for _ in range(100):
        settings = Evaluation(coverage=0.8, coverage_by="site")
        calibrator = fit_calibrator(grouped(100, ["a", "b"]), grouped(78, ["a", "b"]), settings)
        for names in (["A", "B"], ["new", "new"]):
            covered = answers(grouped(200, names), calibrator).covered
            coverages.append(covered.double().view(-1, 2).mean(0).numpy())
    assert np.mean(coverages[::2], 0) == pytest.approx([0.8, 0.8], abs=0.025)
    assert np.mean(coverages[1::2], 0).min() >= 0.79


def test_an_unfamiliar_row_is_not_accepted():
    sure = ClassPredictive(torch.tensor([5.0, 0]).double().expand(1, 400, 2), ONE)
    rows = held_out(sure, torch.zeros(400, dtype=torch.long), novelty=np.arange(400) % 20 / 18)
    accepted = answers(rows, fit_calibrator(rows, rows, Evaluation(max_error=0.01))).accepted
    assert accepted.tolist() == (np.arange(400) % 20 < 19).tolist()


def test_calibration_sharpens_a_mixture_whose_members_disagree():
    """Two of three members are sure and right, and one is as sure of a wrong class."""
    y = torch.arange(300) % 3
    logits = 20 * torch.eye(3).double()[torch.stack([y, y, (y + 1) % 3])]
    flat = ClassPredictive(logits, torch.full((3,), 1 / 3).double())
    sharp = flat.tempered(factor := Validation([held_out(flat, y)]).temperature)
    assert (
        flat.tempered(factor, each_member=True).confidence.max()
        < 0.67
        < 0.9
        < sharp.confidence.min()
    )
    torch.testing.assert_close(sharp.probs, (flat.probs.log() / factor).softmax(1))
    torch.testing.assert_close(sharp.log_prob(y).exp(), sharp.probs[torch.arange(300), y])
    torch.testing.assert_close(
        sharp.aleatoric + sharp.epistemic, torch.special.entr(sharp.probs).sum(1)
    )
    mixed = ClassPredictive.mix([sharp, flat], [0.25, 0.75])
    torch.testing.assert_close(mixed.probs, 0.25 * sharp.probs + 0.75 * flat.probs)
