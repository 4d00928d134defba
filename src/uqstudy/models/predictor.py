"""All that evaluation, calibration and the export know of a trained model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from uqstudy.data.rows import Rows
from uqstudy.data.splitting import SplitPlan
from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.counts import CountPredictive
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.joint import JointPredictive
from uqstudy.distributions.labels import LabelPredictive
from uqstudy.distributions.outputs.count import Count
from uqstudy.distributions.outputs.custom import CustomOutput
from uqstudy.distributions.outputs.gaussian import Gaussian
from uqstudy.distributions.outputs.heads import Heads
from uqstudy.distributions.outputs.output import Output, RealOutput
from uqstudy.distributions.predictive import Predictive
from uqstudy.distributions.target import Target
from uqstudy.errors import path_of
from uqstudy.files.export_folder import check_outside_exports
from uqstudy.files.writing import check_overwritable, starts_like, write_together
from uqstudy.runtime.hardware import choose_device
from uqstudy.training.history import History

SPEC_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class Costs(NamedTuple):
    """What a model costs to run and to store, or None where that is unknown.

    For trees, FLOPs count comparisons and parameters count nodes.
    """

    predict_flops: int | None  # for one row
    parameters: int | None
    recorded_ms: float = 0.0  # of work on one row that was done in advance; see `Estimator`


class Predictor(ABC):
    """A trained model. `models.loading` opens a saved one by the `kind` in its `model.json`."""

    @abstractmethod
    def predict(self, x: Tensor | ArrayLike) -> Predictive:
        """Returns the predictive distribution of each row of `x` (rows, features...)."""

    def predict_encoded(self, rows: Tensor) -> Predictive:
        """The same for `Rows.x`, in which any tuple or mapping of inputs is packed already."""
        return self.predict(rows)

    def predict_rows(self, rows: Rows) -> Predictive:
        """The same at each row's exposure. `predict` gives a count for an exposure of 1."""
        exposure = None if rows.exposure is None else torch.from_numpy(rows.exposure)
        return exposed(self.predict_encoded(torch.from_numpy(rows.x)), exposure)

    def predict_with_features(self, rows: Rows) -> tuple[Predictive, NDArray[Any]]:
        """Also returns a vector for each row, between which novelty can be measured."""
        return self.predict_rows(rows), rows.x.reshape(len(rows), -1)

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Returns `model.json` and whatever else the model needs, and never code or a pickle."""

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the model's files beside any others, and replaces only an earlier model's."""
        check_outside_exports(path := path_of(folder))
        check_overwritable(path, files := self.files(), _is_of_a_model)
        write_together(path, files)

    @abstractmethod
    def costs(self) -> Costs:
        """Returns what the model costs to run and to store. These are counted, not timed."""

    def work(self) -> float:
        """The work of predicting one row, as the FLOPs of a dense layer that take as long."""
        return self.costs().predict_flops or 0

    def moved(self, rows: Rows) -> "Predictor":
        """A forecast that starts from these later, labelled rows. Other models stay as they are."""
        return self

    def to(self, device: str | torch.device) -> "Predictor":
        """Returns a model whose networks run on that device. Predictions come back to the CPU."""
        return self.on(choose_device(device))

    def on(self, device: torch.device) -> "Predictor":
        """`to`, for a device that is known to exist."""
        return self


@dataclass(frozen=True)
class TrainedMethod:
    """All repeats of one method of a study."""

    kind: str  # of the method, such as swag
    output: str  # the kind of distribution that its members predict
    models: Sequence[Predictor]  # one for each repeat
    history: History
    version: str = ""  # a hash of the saved models and their code, if they were loaded
    # Further models that give held-out predictions where `models` have trained on every row: one
    # that ends at each origin, or a student of each fold.
    calibration_models: Sequence[Predictor] = ()

    def shipping(self, plan: SplitPlan) -> Sequence[Predictor]:
        """The models whose average may ship."""
        return self.models[: len(plan.folds)]

    def of_repeats(self, repeats: range) -> "TrainedMethod":
        history = self.history.share(len(repeats) / len(self.models))
        return replace(self, models=self.models[repeats.start : repeats.stop], history=history)

    def followed_by(self, later: "TrainedMethod") -> "TrainedMethod":
        """Adds the next repeats, which were trained apart."""
        models = [*self.models, *later.models]
        history = self.history.followed_by(later.history, len(later.models) / len(models))
        return replace(self, models=models, history=history)

    @property
    def network(self) -> bool:
        """Whether it has a learning curve, unlike a reference method, the blend and the student."""
        return bool(self.history.curves) or self.history.pretrained

    @property
    def exportable(self) -> bool:
        return self.kind != "estimator"


def predictive_of(params: Tensor, weights: Tensor, output: Output, target: Target) -> Predictive:
    """Reads the members' `params` (members, rows, width) as a mixture in the target's units."""
    if target.task == "labels":
        return LabelPredictive.of(params, weights)
    if target.parts:
        heads = Heads(each=output, count=len(target.parts)).by_head(params).unbind(1)
        pairs = zip(heads, target.parts, strict=True)
        by_target: list[Any] = [
            predictive_of(head.contiguous(), weights, output, part) for head, part in pairs
        ]
        return JointPredictive(by_target, target.spreads)
    if isinstance(output, CustomOutput) and target.classes:
        share = output.epistemic_share(params)
        return ClassPredictive(output.logits(params), weights, _epistemic_shares=share)
    if isinstance(output, CustomOutput):
        params = output.gaussian_params(params)
        output = Gaussian()
    if isinstance(output, RealOutput):
        step = target.step * target.scale
        return DensityPredictive.of(params, weights, output, target.centre, target.scale, step)
    if isinstance(output, Count):
        return CountPredictive(output.distribution(params), weights)
    return ClassPredictive(params, weights)


def files_of_parts(parts: Sequence[Predictor]) -> dict[str, bytes]:
    """The files of several models, each in a folder of its own."""
    return {
        f"part_{number}/{name}": content
        for number, part in enumerate(parts)
        for name, content in part.files().items()
    }


def total_costs(parts: Sequence[Predictor]) -> Costs:
    flops, parameters, recorded_ms = zip(*(part.costs() for part in parts), strict=True)
    if None in flops:
        return Costs(None, None, sum(recorded_ms))
    return Costs(sum(flops), sum(parameters))


def exposed(predictive: Predictive, exposure: Tensor | None) -> Predictive:
    if exposure is not None and isinstance(predictive, JointPredictive):
        by_target: list[Any] = [exposed(part, exposure) for part in predictive.parts]
        return replace(predictive, parts=by_target)
    if exposure is None or not isinstance(predictive, CountPredictive):
        return predictive
    return predictive.exposed(exposure)


def _is_of_a_model(file: Path) -> bool:
    spec = file.with_name(SPEC_FILE)
    return spec.is_file() and starts_like(spec, r'\{\s*"format_version": \d+,\s*"(kind|method)"')
