"""A model's predictions for its validation rows, and the temperature that they ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.data.rows import Rows
from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.joint import JointPredictive
from uqstudy.distributions.labels import LabelPredictive
from uqstudy.distributions.predictive import Predictive
from uqstudy.tasks.task import Answers, Task, collected

PRIOR_SD = 0.5  # of the factor's log; without it, a few error-free rows would drive it to zero
KNOWN_SD = 0.15  # of the log, around an earlier temperature: a change of 15% is unsurprising
LOG_RANGE = 4.0  # of the search, from a 55th of the temperature to 55 times it
MAX_OUT_OF_FOLD_ROWS = 20_000  # more would cost time and change no choice
HeldOut = tuple[Predictive, Rows]  # uncalibrated predictions for rows that did not train the model


def by_target(held_out: HeldOut | None) -> list[HeldOut]:
    """Divides predictions of several numbers. Any others give none."""
    if held_out is None or not isinstance(held_out[0], JointPredictive):
        return []
    return [(part, held_out[1].of_target(place)) for place, part in enumerate(held_out[0].parts)]


@dataclass(frozen=True)
class Validation:
    """One model's predictions for its validation rows or, with folds, each fold's model's."""

    parts: Sequence[HeldOut]
    out_of_fold: bool = False
    in_time: bool = False  # whether the rows are those after rolling origins
    known: float | None = None  # an earlier temperature, which only clear evidence moves far
    fitted: float | None = None  # the temperature of these very parts, if it is at hand

    @cached_property
    def temperature(self) -> float:
        """The factor for `Predictive.tempered` that makes the targets likeliest.

        The likelihood of classes includes one more row, with a wrong label. A few hundred
        error-free rows then cannot support a confidence of 0.9999.
        """
        if self.fitted:
            return self.fitted
        if self.of_targets:
            return geometric_mean(of_target.temperature for of_target in self.of_targets)
        from scipy.optimize import minimize_scalar

        targets = [torch.from_numpy(rows.y) for _, rows in self.parts]
        row_count = sum(map(len, targets))
        mean_weight = np.concatenate([rows.weights for _, rows in self.parts]).mean()
        weights = [torch.from_numpy(rows.weights / mean_weight) for _, rows in self.parts]

        predictives = [
            part.pooled() if isinstance(part, ClassPredictive | LabelPredictive) else part
            for part, _ in self.parts
        ]

        def loss(log_factor: float) -> float:
            log_prob = 0.0
            for predictive, y, weight in zip(predictives, targets, weights, strict=True):
                tempered = predictive.tempered(math.exp(log_factor))
                log_prob += float(tempered.log_prob(y) @ weight)
                if isinstance(tempered, ClassPredictive):
                    log_prob += float(tempered.wrong_label_log_prob(y) @ weight) / row_count
            if self.known:  # Student's t, whose tails let a real change through
                distance = (log_factor - math.log(self.known)) / KNOWN_SD
                return 2 * math.log1p(distance**2) - log_prob
            return (log_factor / PRIOR_SD) ** 2 / 2 - log_prob

        best = minimize_scalar(loss, bounds=(-LOG_RANGE, LOG_RANGE), options={"xatol": 1e-3})
        return math.exp(best.x)

    @cached_property
    def of_targets(self) -> list["Validation"]:
        """The same for each of several numbers, or none."""
        by_place = zip(*map(by_target, self.parts), strict=True)
        return [Validation(parts, self.out_of_fold) for parts in by_place]

    def answers(self, task: Task, calibrator: Calibrator) -> list[Answers[Any]]:
        return [task.answers(calibrator, *part) for part in self.parts]

    def tempering(self, task: Task, coverage: float) -> Calibrator:
        """All the calibration that these rows give by themselves, under which methods compete."""
        calibrator = Calibrator(coverage=coverage, factor=self.temperature)
        if not self.in_time:
            return calibrator
        return stretched(calibrator, self.answers(task, calibrator), in_time=True)


def stretched(calibrator: Calibrator, answers: list[Answers[Any]], in_time: bool) -> Calibrator:
    """Stretches a real target's distribution to fit its intervals, where it clearly does not.

    A conformal bound far in the tails would cover, and leave `sd` contradicting the interval.
    """
    if not answers[0].task.kind.has_density or calibrator.of_targets:
        return calibrator
    from scipy.special import bdtr

    missed = collected(answers, "nonconformity") > calibrator.coverage
    rate = 1 - calibrator.coverage
    too_many = (
        bdtr(len(missed) - missed.sum(), len(missed), 1 - rate) < 1e-3
        and missed.mean() > 1.5 * rate
    )
    if not (in_time or too_many):
        return calibrator
    stretch = float(np.quantile(collected(answers, "stretch_needed"), calibrator.coverage))
    return calibrator.model_copy(update={"factor": calibrator.factor * (stretch or 1.0)})
