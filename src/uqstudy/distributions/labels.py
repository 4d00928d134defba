"""Predictions of several labels for each row, each of which is yes or no."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.joint import one_for_each
from uqstudy.distributions.predictive import Predictive, Uncertainty

SUREST = 1e-12  # how near a probability comes to 0 and 1


@dataclass(frozen=True)
class LabelPredictive(Predictive):
    """A probability for each label. Its uncertainties are means over the labels, in nats."""

    _pairs: ClassPredictive  # of no and yes: all labels of the first row, then of the second...
    labels: int
    _scaling: Tensor | None = None  # the slope and the shift of each label's log-odds: (2, labels)

    @classmethod
    def of(cls, log_odds: Tensor, weights: Tensor) -> Self:
        """Builds it from the members' log-odds (members, rows, labels)."""
        logits = torch.nn.functional.pad(log_odds.flatten(1)[..., None], (1, 0))
        return cls(ClassPredictive(logits, weights), log_odds.shape[2])

    @classmethod
    def mix(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        return cls(ClassPredictive.mix([part._pairs for part in parts], weights), parts[0].labels)

    @property
    def weights(self) -> Tensor:  # type: ignore[override]
        return self._pairs.weights

    @property
    def params_per_row(self) -> int:
        return self.labels * len(self.weights)

    @cached_property
    def probs(self) -> Tensor:
        """The probability of yes (rows, labels)."""
        probs = self._by_label(self._pairs.probs[:, 1]).clamp(SUREST, 1 - SUREST)
        if self._scaling is None:
            return probs
        slopes, shifts = self._scaling
        return (slopes * probs.logit() + shifts).sigmoid().clamp(SUREST, 1 - SUREST)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def member_means(self) -> Tensor:
        return self._by_label(self._pairs.member_means[..., 1])

    @property
    def member_log_odds(self) -> Tensor:
        return self._by_label(self._pairs._logits.diff()[..., 0])

    @property
    def diversity(self) -> Tensor | None:
        of_pairs = self._pairs.diversity
        return None if of_pairs is None else self._by_label(of_pairs).mean(-1)

    def log_prob(self, y: Tensor) -> Tensor:
        """The sum over the labels, without those that are NaN."""
        y = one_for_each(y, self.probs.shape)
        return self.probs.where(y == 1, 1 - self.probs).log().where(~y.isnan(), 0).sum(-1)

    def member_log_prob(self, y: Tensor) -> Tensor:
        y = one_for_each(y, self.probs.shape)
        by_label = self._by_label(self._pairs.member_log_prob(y.nan_to_num().flatten()))
        return by_label.where(~y.isnan(), 0).sum(-1)

    def entropy_split(self) -> Uncertainty:
        return self._cached_split

    def pooled(self) -> Self:
        return replace(self, _pairs=self._pairs.pooled())

    def tempered(self, factor: float, each_member: bool = False) -> Self:
        return replace(self, _pairs=self._pairs.tempered(factor))

    def scaled(self, scaling: Sequence[Sequence[float]]) -> Self:
        """Gives each label's log-odds a slope and a shift. The members stay as they are."""
        return replace(self, _scaling=torch.tensor(scaling, dtype=torch.float64))

    def _split(self) -> Uncertainty:
        return Uncertainty(*(self._by_label(part).mean(-1) for part in self._pairs._cached_split))

    def _by_label(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (-1, self.labels))
