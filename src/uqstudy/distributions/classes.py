"""Predicted classes: a mixture of the members' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.compiler import is_exporting

from uqstudy.distributions.predictive import (
    TINY,
    Predictive,
    Uncertainty,
    member_mean,
    mixed_weights,
    one_per_row,
)
from uqstudy.errors import UserError
from uqstudy.runtime.threads import threads_if


@dataclass(frozen=True)
class ClassPredictive(Predictive):
    """The members' probabilities of each class, for each row."""

    _logits: Tensor  # (members, rows, classes), float64
    weights: Tensor
    # Tempering a mixture moves weight between its members, differently in each row. These are the
    # logs of the factors (members, rows).
    _log_factors: Tensor | None = None
    _epistemic_shares: Tensor | None = None  # of each member's entropy (members, rows)

    @classmethod
    def mix(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        def joined(optional: list[Tensor | None]) -> Tensor | None:
            if all(values is None for values in optional):
                return None
            return torch.cat(list(map(cls._or_zeros, parts, optional)))

        return cls(
            torch.cat([part._logits for part in parts]),
            mixed_weights(parts, weights),
            joined([part._log_factors for part in parts]),
            joined([part._epistemic_shares for part in parts]),
        )

    @property
    def member_means(self) -> Tensor:
        return self._member_probs

    @property
    def _members_split(self) -> bool:
        return self._epistemic_shares is not None

    @property
    def params_per_row(self) -> int:
        return self._logits[:, 0].numel()

    @cached_property
    def probs(self) -> Tensor:
        """(rows, classes): the mean of the members' probabilities, never of their logits."""
        return self._mean_over_members(self._member_probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def classes(self) -> int:
        return self._logits.shape[2]

    @cached_property
    def prediction(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def confidence(self) -> Tensor:
        return self.probs.amax(-1)

    def member_log_prob(self, y: Tensor) -> Tensor:
        targets = one_per_row(y, self._logits.shape[1])
        labels = targets.long()
        if len(wrong := targets[(targets != labels) | (labels < 0) | (labels >= self.classes)]):
            raise UserError(
                f"y should be classes from 0 to {self.classes - 1}. One is {wrong[0]:g}."
            )
        log_probs = self._logits[:, torch.arange(len(labels)), labels] - self._log_sums
        return log_probs if self._log_factors is None else log_probs + self._log_factors

    def wrong_label_log_prob(self, y: Tensor) -> Tensor:
        """Each row's log-probability of a class other than its own. The rows take those in turn."""
        return self.log_prob((y + 1 + torch.arange(len(y)) % (self.classes - 1)) % self.classes)

    def entropy_split(self) -> Uncertainty:
        return self._cached_split

    def pooled(self) -> Self:
        """The same probabilities as one member, which is quicker to temper again and again."""
        if len(self.weights) == 1:
            return self
        return type(self)(self.probs.clamp(min=TINY).log()[None], self.weights.new_ones(1))

    def tempered(self, factor: float, each_member: bool = False) -> Self:
        """A copy that is less sure by this factor.

        Members that disagree keep a mixture flat, however sharp each of them is made. So the
        mixture is tempered, and each class's new probability is divided among the members in the
        old proportions.
        """
        if factor == 1:
            return self
        if each_member or len(self.weights) == 1:
            return replace(self, _logits=self._logits / factor)
        before = self.pooled()._logits[0]
        logits = self._logits + ((before / factor).log_softmax(-1) - before)
        factors = self._or_zeros(self._log_factors) + logits.logsumexp(-1) - self._log_sums
        total = (factors + self.weights.log()[:, None]).logsumexp(0)
        return replace(self, _logits=logits, _log_factors=factors - total)

    def _or_zeros(self, by_member: Tensor | None) -> Tensor:
        return self._logits.new_zeros(self._logits.shape[:2]) if by_member is None else by_member

    def _mean_over_members(self, values: Tensor) -> Tensor:
        """The weighted mean of (members, rows, values) over the members."""
        if self._log_factors is not None:
            values = values * self._log_factors.exp()[..., None]
        return member_mean(values, self.weights)

    def _split(self) -> Uncertainty:
        entropies = torch.special.entr(self._member_probs).sum(-1, keepdim=True)
        if self._epistemic_shares is not None:
            entropies = entropies * (1 - self._epistemic_shares[..., None])
        aleatoric = self._mean_over_members(entropies)[:, 0]
        total = torch.special.entr(self.probs).sum(-1)
        return Uncertainty(aleatoric, (total - aleatoric).clamp(min=0))

    @cached_property
    def _member_probs(self) -> Tensor:
        with threads_if(is_exporting() or self._logits.numel() > 10_000):  # or else it uses all
            return self._logits.softmax(-1)

    @cached_property
    def _log_sums(self) -> Tensor:
        return self._logits.logsumexp(-1)
