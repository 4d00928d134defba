"""Known answers for outputs, and for the mixture of members."""

import math

import pytest
import torch
from problems import fit, values
from scipy import stats

from uqstudy import ClassPredictive, entropy_split, variance_split
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.outputs import OUTPUTS
from uqstudy.distributions.outputs.binned import Binned
from uqstudy.distributions.outputs.gaussian import Point
from uqstudy.distributions.target import Target
from uqstudy.study.presets import REAL_OUTPUTS

pytestmark = pytest.mark.usefixtures("float64")


def mixture(output, params, shift=0.0, scale=1.0):
    params = torch.as_tensor(params, dtype=torch.float64)
    weights = torch.full((len(params),), 1 / len(params))
    return DensityPredictive.of(params, weights, output, shift, scale)


def gaussians(*members):
    return mixture(Point(), [[member] for member in members])


def random_members(name, rows):
    """Three members that say the same of every row."""
    output, target = OUTPUTS[name](), Target.of_values(torch.randn(500))
    params = [output.last_layer(target)(torch.randn(1, output.width(target))) for _ in range(3)]
    return [mixture(output, torch.stack(params).expand(-1, n, -1), 7.0, 2.0) for n in (1, rows)]


def test_variance_split():
    parts = variance_split(torch.tensor([0.0, 3, 6]), torch.tensor([1.0, 1, 25]))
    assert tuple(map(float, parts)) == (9, 6)
    predictive = gaussians((0, 1), (3, 1), (6, 5))
    assert [predictive.aleatoric.item(), predictive.epistemic.item()] == pytest.approx([9, 6])


def test_members_that_contradict_each_other_have_a_mutual_information_of_log_two():
    assert tuple(map(float, entropy_split(torch.eye(2)))) == pytest.approx((0, 0.693), abs=1e-3)
    apart = gaussians((-30, 1), (30, 1)).entropy_split()
    assert apart.epistemic.item() == pytest.approx(0.693, abs=1e-3)
    assert apart.aleatoric.item() == pytest.approx(stats.norm.entropy(), abs=0.02)


def test_probabilities_are_averaged_and_not_logits():
    logits = torch.tensor([[[0.99, 0.01]], [[0.5, 0.5]]]).log()
    assert ClassPredictive(logits, torch.tensor([0.5, 0.5])).confidence == pytest.approx(0.745)


def test_the_mixture_is_scored_and_not_one_gaussian():
    assert -gaussians((-2, 1), (2, 1)).log_prob([2]).item() == pytest.approx(1.612, abs=1e-3)


@pytest.mark.parametrize("z", [0, 1.3, -4, 80])
def test_crps_of_a_gaussian(z):
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / math.sqrt(math.pi)
    assert gaussians((5, 3)).crps([5 + 3 * z]).item() == pytest.approx(3 * exact, rel=2e-3)


def test_a_mixture_of_families_in_different_units_is_the_weighted_sum_of_its_parts():
    flow = random_members("flow", 3)[1]
    bins = mixture(Binned(), [[[-9, 0, 0, -9, 0, 1, 3]] * 3], 4.0, 0.5).tempered(1.5)
    mixed, y = DensityPredictive.mix([flow, bins], [0.3, 0.7]), torch.tensor([3.9, 4.4, 8])
    for value in (lambda p: p.cdf(y), lambda p: p.log_prob(y).exp(), lambda p: p.mean):
        torch.testing.assert_close(value(mixed), 0.3 * value(flow) + 0.7 * value(bins))
    between = 0.3 * 0.7 * (flow.mean - bins.mean) ** 2
    torch.testing.assert_close(mixed.epistemic, 0.3 * flow.epistemic + between)
    torch.testing.assert_close(mixed.aleatoric, 0.3 * flow.aleatoric + 0.7 * bins.aleatoric)
    assert mixed.cdf(mixed.quantile(0.2)) == pytest.approx(0.2, abs=1e-6)
    draws = mixed.sample(20_000, torch.Generator().manual_seed(0))
    assert (draws < y).double().mean(0).tolist() == pytest.approx(mixed.cdf(y).tolist(), abs=0.015)
    nested = DensityPredictive.mix([flow, mixed.tempered(2)], [0.5, 0.5])
    torch.testing.assert_close(nested.cdf(y), (flow.cdf(y) + mixed.tempered(2).cdf(y)) / 2)


def test_a_mixture_of_class_predictives_averages_their_probabilities():
    one, two = (ClassPredictive(torch.randn(n, 4, 3), torch.ones(n) / n) for n in (1, 2))
    mixed = ClassPredictive.mix([one.tempered(2), two], [0.25, 0.75])
    torch.testing.assert_close(mixed.probs, 0.25 * one.tempered(2).probs + 0.75 * two.probs)


def test_a_histogram_is_read_as_a_density():
    predictive = mixture(Binned(), [[[-200, 0, 0, -200, 0, 1, 3]]])
    assert [predictive.quantile(q).item() for q in (0.5, 0.75)] == pytest.approx([1, 2])
    assert -predictive.log_prob([2]).item() == pytest.approx(1.386, abs=1e-3)


@pytest.mark.parametrize("name", REAL_OUTPUTS)
class TestEveryOutput:
    def test_agrees_with_the_integral_of_its_density(self, name):
        y = torch.linspace(-40, 54, 94_001)
        one, many = random_members(name, len(y))
        density, cdf = many.log_prob(y).exp(), many.cdf(y)
        integral = lambda f: torch.trapezoid(f, y).item()  # noqa: E731
        assert integral(density) == pytest.approx(1, abs=3e-3)
        assert (torch.cumulative_trapezoid(density, y) - cdf[1:]).abs().max() < 3e-3
        assert one.mean.item() == pytest.approx(integral(y * density), rel=3e-3)
        variance = integral((y - one.mean) ** 2 * density)
        assert one.variance.item() == pytest.approx(variance, rel=5e-3)
        assert one.crps([8]).item() == pytest.approx(
            integral((cdf - (y >= 8).double()) ** 2), rel=5e-3
        )
        entropy = integral(torch.special.entr(density))
        assert sum(one.entropy_split()).item() == pytest.approx(entropy, abs=0.05)

    @pytest.mark.parametrize("level", [1e-4, 0.05, 0.5, 0.999])
    def test_quantile_inverts_cdf(self, name, level):
        for predictive in random_members(name, 100):
            assert predictive.cdf(predictive.quantile(level)) == pytest.approx(level, abs=1e-7)

    def test_samples_follow_the_cdf(self, name):
        one, many = random_members(name, 5000)
        draws = one.sample(5000, torch.Generator().manual_seed(0))
        assert stats.kstest(many.cdf(draws), "uniform").pvalue > 1e-3

    def test_a_target_fifty_sds_away_has_a_finite_loss_and_gradient(self, name):
        params = random_members(name, 1)[0]._standardised.families[0].params
        params = params.float().requires_grad_()
        loss = (
            OUTPUTS[name]().distribution(params).log_prob(torch.tensor([[50.0, -50]]).float()).sum()
        )
        assert loss.isfinite()
        assert torch.autograd.grad(loss, params)[0].isfinite().all()

    @pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (1e-9, 0), (1, 1e9)])
    def test_results_follow_the_targets_units(self, name, factor, offset):
        def scores(factor, offset):
            train, held = ((x, factor * y + offset) for x, y in (values(), values(60, seed=1)))
            model = fit("base", name, data=(train, held), training={"epochs": 3}).models[0]
            predictive, y = model.predict(held[0]), held[1]
            lower, upper = predictive.interval(0.9)
            lengths = [
                (predictive.mean - y).square().mean().sqrt(),
                predictive.crps(y),
                upper - lower,
            ]
            unitless = [
                predictive.log_prob(y) + math.log(factor),
                ((lower < y) & (y < upper)).double(),
            ]
            return [rows.mean().item() for rows in (*(v / factor for v in lengths), *unitless)]

        assert scores(factor, offset) == pytest.approx(scores(1, 0), rel=1e-4)

    @pytest.mark.parametrize("spoil", [lambda y: y * (y > 52), lambda y: 1 / (y - 50) ** 3])
    def test_ties_and_heavy_tails_train(self, name, spoil):
        torch.set_default_dtype(torch.float32)
        train, held = ((x, spoil(y)) for x, y in (values(), values(60, seed=1)))
        predictive = fit("full_ensemble", name, data=(train, held)).models[0].predict(held[0])
        assert (
            (predictive.log_prob(held[1]) + predictive.crps(held[1]) + predictive.sd)
            .isfinite()
            .all()
        )


@pytest.mark.parametrize("name", ["binned", "random_partition"])
def test_a_target_that_is_mostly_zero_leaves_no_bin_empty(name):
    y = torch.cat([torch.zeros(600), torch.rand(400)])
    target = Target.of_values(y)
    edges = OUTPUTS[name]().last_layer(target).constants
    assert torch.histogram(target.standardise(y), edges).hist.min() > 0


def test_separately_trained_members_have_their_own_edges_and_draws_share_theirs():
    def distinct_edges(method):
        data = values(1000), values(60, seed=1)  # so that there are more knots than edges
        (model,) = fit(method, "random_partition", data=data, training={"epochs": 1}).models
        return len(model.members.network[-1].constants.unique(dim=0))

    assert distinct_edges({"kind": "full_ensemble", "members": 3}) == 3
    assert distinct_edges({"kind": "multi_swag", "members": 2, "epochs": 2}) == 2
    assert distinct_edges("bnn") == 1


def test_the_point_outputs_scale_is_the_validation_error():
    x, y = values(60, seed=1)
    predictive = fit("base", "point").models[0].predict(x)
    assert predictive.sd == pytest.approx((predictive.mean - y).square().mean().sqrt().item())
