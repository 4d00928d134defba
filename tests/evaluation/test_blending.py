import numpy as np
import pytest
import torch

from uqstudy import ClassPredictive, RealPredictive
from uqstudy.calibration.validation import Validation
from uqstudy.evaluation.blending import MAX_PARTS, choose_blend
from uqstudy.evaluation.validation_loss import ClassLoss, RealLoss, validation_loss
from uqstudy.outputs.point import Point

ONE = torch.ones(1).double()


def gaussian(mean, sd, rows=4000):
    params = torch.tensor([mean, sd]).double().expand(1, rows, 2)
    return RealPredictive.of(params, ONE, Point())


def loss_of(predictive, y):
    validation = Validation([(predictive, y)])
    vars(validation)["temperature"] = 1.0
    return validation_loss(validation)


def test_the_loss_of_weights_is_that_of_the_real_mixture():
    weights, y = np.array([0.2, 0.5, 0.3]), torch.randn(4000).double()
    parts = [gaussian(-1, 0.5), gaussian(0.3, 1), gaussian(1, 2)]
    mixed = RealPredictive.mix(parts, weights)
    expected = (mixed.crps(y).mean() + (mixed.mean - y).square().mean().sqrt() / 2).item()
    assert RealLoss.of_mixture([loss_of(p, y) for p in parts])(weights) == pytest.approx(
        expected, rel=2e-3
    )
    parts, y = (
        [ClassPredictive(z, ONE) for z in torch.randn(3, 1, 50, 4).double()],
        y[:50].long().abs(),
    )
    expected = loss_of(ClassPredictive.mix(parts, weights), y).value
    assert ClassLoss.of_mixture([loss_of(p, y) for p in parts])(weights) == pytest.approx(expected)


def test_the_weights_recover_a_mixture():
    y = torch.randn(4000).double() + 6 * (torch.rand(4000) < 0.25)
    parts = choose_blend({str(mean): loss_of(gaussian(mean, 1), y) for mean in (0, 6, 20)})
    assert {p.method: p.weight for p in parts} == pytest.approx({"0": 0.75, "6": 0.25}, abs=0.03)


def test_a_spike_on_tied_values_earns_no_more_than_their_share():
    y = torch.randn(4000).double() * (torch.rand(4000) > 0.1)
    spiked = RealPredictive.mix([gaussian(0, 1e-30), gaussian(3, 1)], [0.2, 0.8])
    honest = gaussian(0, 1)
    assert spiked.log_prob(y).mean() > honest.log_prob(y).mean()
    parts = choose_blend({"spiked": loss_of(spiked, y), "honest": loss_of(honest, y)})
    assert (parts[0].method, parts[0].weight > 0.9) == ("honest", True)


def test_error_free_rows_do_not_make_the_most_overconfident_model_win():
    y = torch.arange(200) % 2
    sure, wild = (ClassPredictive(gap * torch.eye(2).double()[y][None], ONE) for gap in (6, 30))
    assert loss_of(sure, y).value < loss_of(wild, y).value
    tempered = Validation([(sure.tempered(0.5), y)], out_of_fold=True)
    assert 0.99 < tempered.collect(lambda predictive, _: predictive.confidence).max() < 0.999


def test_the_parts_are_few():
    y = torch.randint(8, (4000,)).double() * 5
    parts = choose_blend({str(n): loss_of(gaussian(5 * n, 1), y) for n in range(8)})
    assert len(parts) == MAX_PARTS
    assert sum(part.weight for part in parts) == pytest.approx(1)
