"""A Gaussian over the last layer's weights, around the trained ones (Daxberger et al. 2021)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from uqstudy.distributions.target import Targets
from uqstudy.errors import SettingError
from uqstudy.methods.method import Members, Method
from uqstudy.networks.cutting import Parts, cut_before, last_layers
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.layers import has_matrix
from uqstudy.networks.stack import Stack
from uqstudy.training.batches import BatchSource
from uqstudy.training.context import FitContext, NetworkBuilder, seeded
from uqstudy.training.objective import Objective

MAX_FULL_WEIGHTS = 512  # a larger layer gets a Kronecker-factored precision
LOG_PRIOR_RANGE = (-14.0, 14.0)
PRIOR_FACTORS = [3.0**step for step in range(13)]  # of the prior that the evidence prefers
CURVATURE_ROWS = 20_000  # of each repeat, which stand for all its training rows
VALIDATION_ROWS = 2000  # of each repeat, at most
NOISE_NATS, NOISE_SHARE = 0.002, 0.01  # a rise in the validation NLL that does not count
WIDENINGS = 2 ** torch.linspace(0, 1.5, 13)  # of each member's spread, as calibration may apply


class Laplace(Method):
    kind: str = "laplace"
    shares_weights = True
    samples: Members = Field(30, description="last layers drawn for prediction")
    prior_precision: Annotated[float, Field(gt=0)] | Literal["auto", "evidence"] = Field(
        "auto", description="auto takes the lowest that fits the validation rows"
    )

    def fit(self, context: FitContext) -> list[nn.Sequential]:
        base, objective, layers = context.trained_base(), context.objective, []
        objective.fit_constants(base)
        for repeat, seed in enumerate(context.seeds("draw")):
            trunk, head = self._cut(base.member(repeat).cpu(), context.row)
            source = [repeat % objective.train.sources]
            rows = objective.of_sources(source, context.executor.device)
            with seeded(seed):
                posterior = LastLayerPosterior.fit(_weights(head[0]), _curvature(trunk, head, rows))
            layers.append(_FittedLayer(trunk, head, posterior, rows, seed, self.samples))
            context.history.flops += (
                len(_curvature_rows(rows.train)) * forward_cost(trunk.cpu(), context.row).flops
            )
        prior = self.prior_precision
        if prior == "auto":
            prior = context.history.tuned["method.prior_precision"] = _lowest_prior_that_fits(
                layers
            )
        return [
            nn.Sequential(own.trunk.cpu(), own.heads(None if prior == "evidence" else prior))
            for own in layers
        ]

    def untrained(self, new_network: NetworkBuilder, row: Tensor) -> nn.Module:
        trunk, head = self._cut(new_network(), row)
        return nn.Sequential(trunk, Stack.of([head] * self.samples))

    @torch.no_grad()
    def _cut(self, network: nn.Module, row: Tensor) -> Parts:
        """Cuts before the dense layer that gives the output, and makes that a plain one."""
        assert isinstance(network, nn.Sequential)
        dense = [own for own in last_layers(network, row) if isinstance(own, nn.Linear)]
        for parts in filter(None, (cut_before(network, own, row) for own in dense)):
            trunk, head = parts[0].eval(), parts[1].eval()
            if not any(map(has_matrix, list(head)[1:])) and trunk(torch.cat([row, row])).ndim == 2:
                break
        else:
            problem = (
                "needs a network whose output comes from one nn.Linear, given (rows, features)."
            )
            raise SettingError("kind", f"{self.kind} {problem} Choose another method.")
        last = head[0]
        assert isinstance(last, nn.Linear)
        if "weight" not in last._parameters:  # it is computed, as by a parametrisation
            head[0] = plain = nn.Linear(last.in_features, last.out_features, last.bias is not None)
            plain.weight.copy_(last.weight)
            plain.bias = last.bias
        return trunk, head


@dataclass(frozen=True)
class LastLayerPosterior:
    """N(mean, (GGN + d I)⁻¹) for a prior precision d, held in the eigenbasis of the GGN.

    The GGN (generalised Gauss-Newton matrix) is the sum over rows of Λ ⊗ φφᵀ. φ is a row's
    features, and Λ the Fisher information of its outputs. The Kronecker factorisation replaces
    each row's Λ by their mean.
    """

    mean: Tensor  # (outputs, features), float64. The bias is the weight of a constant feature
    eigenvalues: Tensor  # shaped like `mean`
    bases: tuple[Tensor, ...]  # eigenvectors of the whole matrix, or of its two factors

    @classmethod
    def fit(cls, mean: Tensor, batches: Iterable[tuple[Tensor, Tensor]]) -> "LastLayerPosterior":
        """`batches` yields features (rows, features) and Λ (rows, outputs, outputs)."""
        if mean.numel() <= MAX_FULL_WEIGHTS:
            ggn = sum(
                torch.einsum("nkld,ne->kdle", fisher[..., None] * x[:, None, None], x)
                for x, fisher in batches
            )
            values, vectors = torch.linalg.eigh(torch.as_tensor(ggn).reshape(mean.numel(), -1))
            return cls(mean, values.clamp(min=0).view_as(mean), (vectors,))
        rows, outputs, features = 0, mean.new_zeros(()), mean.new_zeros(())
        for x, fisher in batches:
            rows, outputs, features = rows + len(x), outputs + fisher.sum(0), features + x.T @ x
        left, right = torch.linalg.eigh(outputs / rows), torch.linalg.eigh(features)
        return cls(mean, left[0].clamp(min=0).outer(right[0].clamp(min=0)), (left[1], right[1]))

    def log_evidence(self, log_likelihood: float, prior: float) -> float:
        """The log marginal likelihood, given the training rows' log-likelihood at the mean."""
        penalty = prior * self.mean.square().sum() + (self.eigenvalues / prior).log1p().sum()
        return log_likelihood - float(penalty) / 2

    def best_prior(self) -> float:
        """The prior precision at which the evidence peaks. Its slope falls, so there is one."""
        from scipy.optimize import brentq

        def slope(log_prior: float) -> float:
            prior = math.exp(log_prior)
            effective_weights = (self.eigenvalues / (self.eigenvalues + prior)).sum()
            return float(effective_weights - prior * self.mean.square().sum())

        low, high = LOG_PRIOR_RANGE
        if slope(low) <= 0 or slope(high) >= 0:
            return math.exp(low if slope(low) <= 0 else high)
        return math.exp(brentq(slope, low, high))

    def draw(self, samples: int, prior: float | None = None) -> Tensor:
        """Samples weights (samples, outputs, features), in opposite pairs around the mean."""
        half = torch.randn(math.ceil(samples / 2), *self.mean.shape, dtype=torch.float64)
        noise = torch.stack([half, -half], 1).flatten(0, 1)[:samples]
        sds = (self.eigenvalues + (prior or self.best_prior())).rsqrt()
        # Into the eigenbasis and back, so that the eigenvectors' arbitrary signs change no draw.
        if len(self.bases) == 1:
            scaled = noise.flatten(1) @ self.bases[0] * sds.flatten()
            return self.mean + (scaled @ self.bases[0].T).view_as(noise)
        left, right = self.bases
        return self.mean + left @ (left.T @ noise @ right * sds) @ right.T


@dataclass(frozen=True)
class _FittedLayer:
    """One repeat's posterior, with all that it takes to try a prior."""

    trunk: nn.Module
    head: nn.Sequential
    posterior: LastLayerPosterior
    objective: Objective  # of this repeat's rows alone
    seed: int
    samples: int

    def heads(self, prior: float | None) -> Stack:
        with seeded(self.seed):
            return _heads_with(self.head, self.posterior.draw(self.samples, prior))

    @torch.no_grad()
    def validation_nll(self, priors: list[float], factors: Tensor) -> Tensor:
        """The mixture's NLL under each prior and temperature: (priors, rows, factors)."""
        rows = self.objective.validation
        rows = rows.take(torch.arange(0, len(rows), math.ceil(len(rows) / VALIDATION_ROWS)))
        batches = [
            (self.trunk.to(x.device)(x[0].clone()).cpu(), y[0].cpu()) for x, y in rows.in_order(1)
        ]
        features, y = map(torch.cat, zip(*batches, strict=True))
        targets = Targets.of(y, self.objective.output.task)
        members = (
            self.objective.distribution(self.heads(own)(features), targets) for own in priors
        )
        sums = torch.stack(
            [own.tempered_log_prob(targets.y, factors).logsumexp(0) for own in members]
        )
        return targets.weighted(math.log(self.samples) - sums)


def _lowest_prior_that_fits(layers: list[_FittedLayer]) -> float:
    """Raises the prior from the evidence's choice until the validation NLL is at about its lowest.

    A network that fits its training rows has little curvature there, so the evidence leaves its
    posterior far too wide. A higher prior than needed would only hide the members' disagreement.

    The spread of a real target or a count is widened first. Otherwise the draws would make up for
    an overconfident network, which calibration does without adding noise to the mean.
    """
    start = geometric_mean(own.posterior.best_prior() for own in layers)
    priors = [float(f"{start * factor:.3g}") for factor in PRIOR_FACTORS]
    task = layers[0].objective.output.task
    factors = torch.ones(1) if task == "classification" else WIDENINGS
    nll = torch.cat([own.validation_nll(priors, factors) for own in layers], 1)
    losses = nll.mean(1).nan_to_num(math.inf).amin(1)
    # A density's NLL shifts with the target's units, so the share is one of exp(NLL).
    noise = NOISE_SHARE if task == "regression" else NOISE_NATS + NOISE_SHARE * losses.min()
    limit = losses.min() + noise
    return priors[int((losses <= limit).nonzero()[0])]


def _curvature_rows(train: BatchSource) -> BatchSource:
    """A loader is read whole, as it may have no way to skip rows."""
    step = math.ceil(len(train) / CURVATURE_ROWS)
    return (
        train.take(torch.arange(0, len(train), step)) if step > 1 and train.shares_rows else train
    )


def _curvature(
    trunk: nn.Module, head: nn.Sequential, objective: Objective
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the training rows' features, and the Fisher information of the layer's outputs."""
    layer, rest = head[0], nn.Sequential(*list(head)[1:])
    rows = _curvature_rows(objective.train)
    for_all_rows = math.sqrt(len(objective.train) / len(rows))  # on both features of a product
    for x, y in rows.in_order(1):
        with torch.no_grad():
            features = trunk.to(x.device)(x[0].clone()).cpu()
            outputs = layer(features).requires_grad_()
        with torch.enable_grad():
            targets = Targets.of(y[0].cpu(), objective.output.task)
            distribution = objective.distribution(rest(outputs), targets)
            points, weights = distribution.expectation_points()
            scores = [
                torch.autograd.grad(own, outputs, retain_graph=True)[0]
                for own in distribution.log_prob(points).sum(0)
            ]
        scaled = (
            torch.stack(scores, 2).double() * targets.weighted(weights).double().sqrt()[:, None]
        )
        with_bias = features if layer.bias is None else nn.functional.pad(features, (0, 1), value=1)
        yield for_all_rows * with_bias.double(), scaled @ scaled.mT


def _weights(layer: nn.Module) -> Tensor:
    assert isinstance(layer, nn.Linear)
    parts = [layer.weight] if layer.bias is None else [layer.weight, layer.bias[:, None]]
    return torch.cat(parts, 1).detach().double()


@torch.no_grad()
def _heads_with(head: nn.Sequential, draws: Tensor) -> Stack:
    heads = Stack.of([head] * len(draws))
    layer = next(own for own in heads.modules() if isinstance(own, nn.Linear))
    layer.weight.copy_(draws[..., : layer.in_features])
    if layer.bias is not None:
        layer.bias.copy_(draws[..., -1])
    return heads
