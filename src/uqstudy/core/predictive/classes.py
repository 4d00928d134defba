"""Predicted classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from uqstudy.core.predictive.predictive import Predictive
from uqstudy.core.predictive.splits import Split, average, entropy_split
from uqstudy.core.threads import threads_if


@dataclass(frozen=True)
class ClassPredictive(Predictive):
    @cached_property
    def probs(self) -> Tensor:
        """(rows, classes): the mean of the members' probabilities, never of their logits."""
        return average(self._member_probs(), self.weights)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def prediction(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def confidence(self) -> Tensor:
        return self.probs.amax(-1)

    def member_log_prob(self, y: Tensor) -> Tensor:
        labels = torch.as_tensor(y).long()
        return self._numbers.log_softmax(-1)[:, torch.arange(len(labels)), labels]

    def entropy_split(self) -> Split:
        return self._parts

    def softened(self, factor: float) -> Self:
        return replace(self, _numbers=self._numbers / factor)

    def _split(self) -> Split:
        return entropy_split(self._member_probs(), self.weights)

    def _member_probs(self) -> Tensor:
        with threads_if(self._numbers.numel() > 10_000):  # softmax wakes them even for two rows
            return self._numbers.softmax(-1)
