import numpy as np
import pytest
import torch
from problems import answers, held_out, task_for

from uqstudy import ClassPredictive
from uqstudy.calibration.validation import Validation
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.outputs.gaussian import Point
from uqstudy.evaluation.blending import MAX_PARTS, blend_weights

ONE = torch.ones(1).double()


def gaussian(mean, sd, rows=4000):
    params = torch.tensor([mean, sd]).double().expand(1, rows, 2)
    return DensityPredictive.of(params, ONE, Point())


def loss_of(parts, y):
    """The validation loss, as a function of the parts' weights."""
    task = task_for(parts[0])
    return task.mixture_loss([task.loss_terms(answers(held_out(part, y))) for part in parts])


def weights_of(parts, y):
    return blend_weights(loss_of(parts, y), len(parts))


def test_the_loss_of_weights_is_that_of_the_real_mixture():
    weights, y = np.array([0.2, 0.5, 0.3]), torch.randn(4000).double()
    parts = [gaussian(-1, 0.5), gaussian(0.3, 1), gaussian(1, 2)]
    mixed = DensityPredictive.mix(parts, weights)
    expected = (mixed.crps(y).mean() + (mixed.mean - y).square().mean().sqrt() / 2).item()
    assert loss_of(parts, y)(weights) == pytest.approx(expected, rel=2e-3)
    parts, y = (
        [ClassPredictive(z, ONE) for z in torch.randn(3, 1, 50, 4).double()],
        y[:50].long().abs(),
    )
    expected = loss_of([ClassPredictive.mix(parts, weights)], y)(ONE.numpy())
    assert loss_of(parts, y)(weights) == pytest.approx(expected)


def test_the_weights_recover_a_mixture():
    y = torch.randn(4000).double() + 6 * (torch.rand(4000) < 0.25)
    weights = weights_of([gaussian(mean, 1) for mean in (0, 6, 20)], y)
    assert (weights[:2], weights[2]) == (pytest.approx([0.75, 0.25], abs=0.03), 0)


def test_a_spike_on_tied_values_earns_no_more_than_their_share():
    y = torch.randn(4000).double() * (torch.rand(4000) > 0.1)
    spiked = DensityPredictive.mix([gaussian(0, 1e-30), gaussian(3, 1)], [0.2, 0.8])
    honest = gaussian(0, 1)
    assert spiked.log_prob(y).mean() > honest.log_prob(y).mean()
    assert weights_of([spiked, honest], y)[1] > 0.9


def test_error_free_rows_do_not_make_the_most_overconfident_model_win():
    y = torch.arange(200) % 2
    sure, wild = (ClassPredictive(gap * torch.eye(2).double()[y][None], ONE) for gap in (6, 30))
    assert loss_of([sure], y)(ONE.numpy()) < loss_of([wild], y)(ONE.numpy())
    for out_of_fold in (True, False):
        factor = Validation([held_out(sure.tempered(0.5), y)], out_of_fold).temperature
        assert 0.99 < sure.tempered(0.5 * factor).confidence.max() < 0.999


def test_the_parts_are_few():
    y = torch.randint(8, (4000,)).double() * 5
    weights = weights_of([gaussian(5 * n, 1) for n in range(8)], y)
    assert (np.count_nonzero(weights), weights.sum()) == (MAX_PARTS, pytest.approx(1))


@pytest.mark.parametrize(("least_gain", "parts"), [(0.0, 2), (0.05, 1)])
def test_a_part_must_earn_its_place(least_gain, parts):
    y = torch.randn(4000).double()
    loss = loss_of([gaussian(0.1, 1), gaussian(-0.2, 1)], y)
    assert np.count_nonzero(blend_weights(loss, 2, least_gain)) == parts


def test_of_two_like_parts_one_goes_and_a_light_useful_one_stays():
    y = torch.randn(4000).double() + 8 * (torch.rand(4000) < 0.15)
    loss = loss_of([gaussian(0.15, 1), gaussian(-0.1, 1), gaussian(8, 1)], y)
    weights = blend_weights(loss, 3, 0.01)
    assert (np.count_nonzero(weights[:2]), weights[2]) == (1, pytest.approx(0.15, abs=0.03))
