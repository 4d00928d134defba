"""Estimates the processor time of each part of a study, from its settings and its size.

The constants are seconds on the machine of `docs/benchmarks.md`, fitted to its tables.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from uqstudy.calibration.validation import MAX_OUT_OF_FOLD_ROWS
from uqstudy.data.prepared import Prepared
from uqstudy.data.rows import Rows
from uqstudy.data.settings import Split
from uqstudy.data.splitting import HORIZON, VALIDATES_ONE_IN
from uqstudy.distributions.target import Target
from uqstudy.methods.laplace import Laplace
from uqstudy.methods.last_layer import CURVATURE_ROWS, LastLayerMethod
from uqstudy.methods.packed_ensemble import PackedEnsemble
from uqstudy.methods.sghmc import Sghmc
from uqstudy.methods.sub_ensemble import SubEnsemble
from uqstudy.methods.swag import MultiSwag, Swag
from uqstudy.models.references.boosted_trees import BoostedTrees
from uqstudy.models.references.forest import MAX_INPUTS, MAX_ROWS_PER_TREE, Forest
from uqstudy.models.shapes import shape_of
from uqstudy.networks.flops import forward_cost
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import AUTO
from uqstudy.study.run_config import MethodConfig, ReferenceConfig, RunConfig
from uqstudy.study.tuning.candidates import EPOCHS, candidate_count, lengths
from uqstudy.study.tuning.search import HEAT_ROWS, LENGTHENED
from uqstudy.training.seeding import seeded

FLOP = 1 / 8e10  # of a network, with the work between its products
STEP = 1.2e-4  # of one network, beside its FLOPs
MUON_STEP = 0.9e-3
REPEAT_SCORED = 0.06  # beside its rows
FOREST_ROW = 4e-8  # of one tree and input
BOOSTED_TREE, BOOSTED_GROWTH = 1.8e-7, 0.7  # times a tree's cells to that power
LINEAR_ROW = 6e-7  # of one input
TREND = 1.5  # of one origin
ROUNDS_GROWTH = 0.4  # boosting's rounds grow with the rows to this power
USUAL_SIGNAL = 0.4
MADE_UP_ROWS = 6  # for each test row that is shifted
SHIFTED_ROWS = 1000
# As many base networks as take as long to train, where that is not the number of members.
NETWORKS = {"mc_dropout": 1.0, "bnn": 2.6, "packed_ensemble": 1.6, "sngp": 2.2, "ivon": 1.3}


@dataclass(frozen=True)
class Size:
    """How large a study's data is."""

    rows: int  # without those of a test file
    test_file: int  # its rows, or 0
    target: Target
    inputs: InputSpec
    timed: bool = False
    # The share of a real target's variance that a line explains. With more, all train longer.
    signal: float = USUAL_SIGNAL

    @classmethod
    def of(cls, data: Prepared, has_test_file: bool) -> Self:
        test_file = len(data.test) if has_test_file else 0
        rows = len(data.pool) + len(data.calibration) + len(data.test) - test_file
        target, inputs = shape_of(data)
        real = target.kind.has_density and not (data.summary.time or target.parts)
        signal = _explained(data.pool.sample(2000), inputs) if real else USUAL_SIGNAL
        return cls(rows, test_file, target, inputs, bool(data.summary.time), signal)


def _explained(rows: Rows, inputs: InputSpec) -> float:
    x = np.column_stack([np.ones(len(rows)), rows.x[:, : min(inputs.numeric, len(rows) // 10)]])
    errors = rows.y - x @ np.linalg.lstsq(x, rows.y)[0]
    return float(np.nan_to_num(1 - errors.var() / (rows.y.var() or 1)).clip(0, 1))


@dataclass(frozen=True)
class Work:
    """The seconds on one core of each part of one study."""

    size: Size
    split: Split
    base: RunConfig

    def tuning(self, recipe: RunConfig) -> float:
        """The search for the recipe."""
        if not recipe.candidates:
            return 0.0
        rows = min(self._training_rows, recipe.tune.rows or math.inf)
        heat, judging = self._folds_of(recipe.with_values({"repeats": self.split.folds or 1}))
        networks = candidate_count(recipe) * heat + LENGTHENED * (judging - heat)
        if recipe.candidates.get(EPOCHS) != AUTO:
            return networks * self._network(recipe, rows, recipe.training.epochs)
        longer = (2 * LENGTHENED + 1) * judging  # one doubling, and sometimes a second
        return (networks + longer) * self._network(recipe, rows, lengths(recipe)[0])

    def trends(self) -> float:
        return (
            0.0
            if self.size.target.classes
            else TREND * self._origins * min(1, self.size.rows / 20_000)
        )

    def training(self, config: MethodConfig, searching: bool = True) -> float:
        """All repeats of a method, without the base that it starts from."""
        models = config.repeats + 0.75 * self._origins  # which end earlier
        if searching and config.candidates:
            heat, judging = self._folds_of(config)
            models += (candidate_count(config) - 1) * (heat + (judging - heat) / 3)
        if isinstance(config, ReferenceConfig):
            return models * self._targets * self._reference(config)
        return models * self._network(config, self._training_rows, self._epochs(config))

    def answering(self, config: MethodConfig) -> float:
        """Having every repeat predict its rows."""
        if isinstance(config, ReferenceConfig):
            per_row = self._trees(config) * 5e-8
        else:
            shared = isinstance(config.method, LastLayerMethod | SubEnsemble | PackedEnsemble)
            per_row = self._flops * FLOP * (2 if shared else config.method.size)
        made_up = MADE_UP_ROWS * min(self._test_rows, SHIFTED_ROWS)
        return per_row * (self._held_out_rows + config.repeats * (self._test_rows + made_up))

    def scoring(self, config: MethodConfig) -> float:
        """Calibrating and scoring every repeat's answers."""
        members = config.method.size if isinstance(config, RunConfig) else 1
        outputs = (self.size.target.classes or 3) * self._targets
        calibrating = min(self._held_out_rows, MAX_OUT_OF_FOLD_ROWS) / 4
        rows = self._held_out_rows + config.repeats * (2 * self._test_rows + calibrating)
        of_rows = (members + 3) * outputs * rows * self.size.target.kind.seconds_to_score
        return of_rows + (2 + config.repeats) * REPEAT_SCORED

    def _epochs(self, config: RunConfig) -> float:
        """Those of the base network that take as long as one repeat of the method."""
        method = config.method
        epochs = float(config.training.epochs)
        if EPOCHS in (*config.from_recipe, *config.candidates):
            epochs = lengths(self.base)[-1] * (0.15 + 0.85 * self.size.signal)
        base = 0.0 if config.reuses_base else epochs
        if isinstance(method, Swag):
            runs = method.members if isinstance(method, MultiSwag) else 1
            of_sgd = 0.7 * runs * method.epochs  # its steps are quicker
            return base + (runs - 1) * epochs + of_sgd
        if isinstance(method, SubEnsemble):
            return base + (method.heads - 1) * method.head_share * epochs / 3
        if isinstance(method, Sghmc):
            return base + 2 * method.share * epochs
        if isinstance(method, Laplace):
            return base + 4 * min(1, CURVATURE_ROWS / self._training_rows)
        if method.kind in NETWORKS or method.repeats_rows:
            return epochs * NETWORKS.get(method.kind, 0.7 * method.size)
        return base + (method.size - 1) * epochs

    def _network(self, config: RunConfig, rows: float, epochs: float) -> float:
        optimizers = config.candidates.get("training.optimizer", [config.training.optimizer])
        muon = "muon" in optimizers or "training.optimizer" in config.from_recipe
        steps = rows / config.training.batch_size
        return epochs * (3 * rows * self._flops * FLOP + steps * (STEP + muon * MUON_STEP))

    def _reference(self, config: ReferenceConfig) -> float:
        rows = self._training_rows
        inputs = self.size.inputs.shape[0]
        trees = self._trees(config)
        if isinstance(config.method, Forest):
            rows = min(rows, MAX_ROWS_PER_TREE)
            inputs = min(inputs, MAX_INPUTS)
            return trees * (1e-3 + rows * (inputs + 10) * FOREST_ROW)
        if isinstance(config.method, BoostedTrees):
            return trees * BOOSTED_TREE * float((rows * (inputs + 10)) ** BOOSTED_GROWTH)
        return rows * inputs * LINEAR_ROW

    def _trees(self, config: ReferenceConfig) -> float:
        method = config.method
        classes = self.size.target.classes or 0
        if isinstance(method, BoostedTrees):
            reach = (
                self.size.target.kind.usual_boosting * (self._training_rows / 1000) ** ROUNDS_GROWTH
            )
            reach *= (0.1 + self.size.signal) / (0.1 + USUAL_SIGNAL)
            return min(method.rounds, reach / method.lr) * (classes if classes > 2 else 1)
        return method.trees if isinstance(method, Forest) else 0

    def _folds_of(self, config: MethodConfig) -> tuple[int, int]:
        """How many folds are in a search's heat, and how many judge in all."""
        judging = min(config.repeats, config.tune.folds)
        validation = self._held_out_rows / (self.split.folds or 1)
        return min(judging, math.ceil(HEAT_ROWS / max(1, validation))), judging

    @cached_property
    def _flops(self) -> int:
        spec = self.base.spec(self.size.target, self.size.inputs)
        with seeded(0):
            network = spec.networks(self.base.factory())().eval()
        return forward_cost(network, spec.blank_rows(1)).flops

    @property
    def _targets(self) -> int:
        return len(self.size.target.parts) or 1

    @property
    def _origins(self) -> int:
        return (self.split.folds or 0) if self.size.timed else 0

    @property
    def _test_rows(self) -> float:
        return self.size.test_file or self.split.test * self.size.rows

    @property
    def _pool_rows(self) -> float:
        shares = self.split.shares(bool(self.size.test_file))
        return self.size.rows * (1 - shares["test"] - shares["calibration"])

    @property
    def _held_out_rows(self) -> float:
        if self._origins:
            return self._pool_rows * min(1, HORIZON * self._origins)
        return self._pool_rows if self.split.folds else self.split.validation * self.size.rows

    @property
    def _training_rows(self) -> float:
        if self._origins:
            return self._pool_rows * (1 - 1 / VALIDATES_ONE_IN)
        return self._pool_rows - self._held_out_rows / (self.split.folds or 1)
