"""Trains a method's candidates, and scores each by its calibrated loss on all folds pooled."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from uqstudy.calibration.fitting import MAX_OUT_OF_FOLD_ROWS, Validation
from uqstudy.calibration.settings import Calibrator
from uqstudy.data.prepared import Prepared
from uqstudy.distributions.target import pack
from uqstudy.errors import Diverged, SettingError
from uqstudy.files.cache import Cache
from uqstudy.files.hashes import hash_of
from uqstudy.methods.method import Method
from uqstudy.models.fitting import STACKED_SETTINGS, fit_candidates
from uqstudy.models.predictor import Predictor, TrainedMethod
from uqstudy.models.shapes import shape_of
from uqstudy.runtime.hardware import clock_for
from uqstudy.study.run_config import MethodConfig, RunConfig
from uqstudy.study.tuning.candidates import (
    Candidate,
    first_candidates,
    longest_after_all,
    other_lengths,
)
from uqstudy.tasks.registry import task_of
from uqstudy.tasks.statistics import mean
from uqstudy.tasks.task import collected, joined
from uqstudy.training.executor import Executor
from uqstudy.training.history import Trial

Fit = Callable[[MethodConfig, Executor], TrainedMethod]


class Leader(NamedTuple):
    loss: float
    config: MethodConfig
    trained: TrainedMethod


@dataclass
class Tuner:
    config: MethodConfig
    data: Prepared
    executor: Executor
    cache: Cache  # whose `code` also covers the rows, and any base that `fit` starts from
    fit: Fit | None = None  # without it, the candidates are base networks, which train as a stack
    # The best candidate that `fit` has just trained, so that it need not be trained again.
    leader: Leader | None = field(default=None, init=False)

    def run(self) -> list[Trial]:
        """Returns the trials, of which at least one has a loss."""
        trials = self._trials(first_candidates(self.config, *shape_of(self.data)))
        trials += self._trials(other_lengths(self.config, trials))
        trials += self._trials(longest_after_all(self.config, trials))
        if all(trial.loss is None for trial in trials):
            names = list(self.config.candidates)
            raise SettingError(
                next((n for n in names if n.endswith(".lr")), names[0]).removeprefix("method."),
                f"all {len(trials)} candidates diverged. Correct any wild values that a warning "
                "named. Otherwise lower the learning rate, for example tenfold.",
            )
        return trials

    def _trials(self, candidates: list[Candidate]) -> list[Trial]:
        """Each stack's trials are kept, so that an interrupted search goes on from there."""
        stacks, trials = defaultdict(list), []
        for candidate in candidates:
            stacks[self._unstacked(candidate)].append(candidate)
        for together in stacks.values():
            name = hash_of(together, [self._config_of(own) for own in together])
            compute = partial(self._try, together, self.executor.within(name))
            trials += self.cache.value(name, name, list[Trial], compute)
        return sorted(trials, key=lambda trial: candidates.index(trial.values))

    def _unstacked(self, values: Candidate) -> str:
        """Candidates for which this is the same can be the members of one stack."""
        stacked = set() if self.fit else STACKED_SETTINGS
        return repr([own for name, own in values.items() if name not in stacked])

    def _config_of(self, values: Candidate) -> MethodConfig:
        """Trials have the method's default size, so that a change of `heads` repeats none."""
        config, method = self.config, self.config.method
        fields, counts = (
            type(method).model_fields,
            method.counts if isinstance(method, Method) else {},
        )
        sizes = {f"method.{n}": fields[n].default for n in counts if not fields[n].is_required()}
        return config.with_values(
            sizes | values | {"repeats": min(config.repeats, config.tune.folds)}
        )

    def _try(self, candidates: list[Candidate], executor: Executor) -> list[Trial]:
        clock, configs = clock_for(executor.device), list(map(self._config_of, candidates))
        start = clock()
        found = (
            [_fitted(self.fit, configs[0], executor)]
            if self.fit
            else self._stacked(configs, executor)
        )
        of_recipe = self.fit is None
        losses = [
            calibrated_loss(own.models, self.data, of_recipe) if own else None for own in found
        ]
        seconds = (clock() + executor.seconds_elsewhere - start) / len(candidates)
        if (
            self.fit
            and found[0]
            and (loss := losses[0]) is not None
            and (not self.leader or loss < self.leader.loss)
        ):
            self.leader = Leader(loss, configs[0], found[0])
        return [
            Trial(
                values=values,
                loss=loss,
                best_epoch=own.history.curves[0].best_epoch if own and not self.fit else None,
                predict_flops=own.models[0].costs().predict_flops if own else None,
                seconds=seconds,
            )
            for values, own, loss in zip(candidates, found, losses, strict=True)
        ]

    def _stacked(
        self, configs: list[MethodConfig], executor: Executor
    ) -> list[TrainedMethod | None]:
        networks = [own for own in configs if isinstance(own, RunConfig)]
        first, shape, pool = networks[0], shape_of(self.data), self.data.pool
        return fit_candidates(
            [(own.spec(*shape), own.training) for own in networks],
            (torch.from_numpy(pool.x), pack(pool)),
            self.data.plan,
            seed=first.seed,
            repeats=first.repeats,
            executor=executor,
            factory=first.factory(),
        )


def _fitted(fit: Fit, config: MethodConfig, executor: Executor) -> TrainedMethod | None:
    try:
        return fit(config, executor)
    except Diverged:
        return None


def calibrated_loss(models: Sequence[Predictor], data: Prepared, of_recipe: bool) -> float | None:
    """The validation loss that also chooses what ships, or None if it is not finite.

    A recipe for a real target is judged by the geometric mean of that and exp(NLL), both in the
    target's units. Where the noise varies widely, the CRPS sees only the noisiest few rows.
    """
    task, most = task_of(data.schema), MAX_OUT_OF_FOLD_ROWS // len(models)
    folds = (data.validation_rows(repeat).sample(most) for repeat in range(len(models)))
    validation = Validation(
        [(m.predict_rows(rows), rows) for m, rows in zip(models, folds, strict=True)]
    )
    if not all(own.aleatoric.isfinite().all() for own, _ in validation.parts):
        return None
    answers = validation.answers(task, Calibrator(coverage=0.5, factor=validation.temperature))
    loss = task.mixture_loss([joined(list(map(task.loss_terms, answers)))])(np.ones(1))
    if of_recipe and task.name == "regression":
        weights = np.concatenate([rows.weights for _, rows in validation.parts])
        loss = math.sqrt(loss) * float(np.exp(mean(collected(answers, "nll"), weights) / 2))
    return loss if math.isfinite(loss) else None
