"""How a model behaves on shifted and novel rows: its quality, and whether it notices them."""

from typing import NamedTuple

import numpy as np
import torch

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.context import RowContext
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.metrics import Values, auroc
from uqstudy.evaluation.scores import rmse
from uqstudy.evaluation.shift import shift
from uqstudy.models.predictor import Predictor
from uqstudy.novelty.detector import NoveltyDetector
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive

FAMILIAR = "familiar"


class InputScores(NamedTuple):
    distance: Values
    novelty: Values


class DetectionRows:
    """The rows that test detection, with the scores that depend on no model.

    `ood` rows are at the highest level of each shift, `shuffled` ones have columns that do not go
    together, and `novel` ones are of held-out classes or from `unfamiliar_path`.
    """

    def __init__(self, data: Prepared, detector: NoveltyDetector, seed: int) -> None:
        self.shifted = shifted = shift(data, seed)
        novel = None if data.novel is None else torch.from_numpy(data.novel)
        others = {"shuffled": shifted.shuffled, "novel": novel}
        self.others = {name: x for name, x in others.items() if x is not None}
        groups = {
            FAMILIAR: [shifted.x],
            "ood": [levels[max(levels)] for levels in shifted.series.values()],
            **{name: [x] for name, x in self.others.items()},
        }
        self.inputs = {
            name: [
                InputScores(detector.distance(x.numpy()), detector.score(x.numpy())) for x in own
            ]
            for name, own in groups.items()
        }


class ShiftedPredictions:
    """One model's predictions for a sample of test rows, as they are and at each level of shift."""

    def __init__(self, model: Predictor, rows: DetectionRows) -> None:
        self.rows, self.y, self.familiar = rows, rows.shifted.y, model.predict(rows.shifted.x)
        self.series = {
            kind: {0.0: self.familiar} | {level: model.predict(x) for level, x in levels.items()}
            for kind, levels in rows.shifted.series.items()
        }
        self.groups = {
            FAMILIAR: [self.familiar],
            "ood": [levels[max(levels)] for levels in self.series.values()],
            **{name: [model.predict(x)] for name, x in rows.others.items()},
        }

    def aurocs(self, calibrator: Calibrator) -> dict[str, float]:
        """How well each score tells each kind of unfamiliar row from the familiar ones."""

        def scores(name: str) -> dict[str, Values]:
            pairs = zip(self.groups[name], self.rows.inputs[name], strict=True)
            each = [_scores(calibrator.calibrate(own), inputs, calibrator) for own, inputs in pairs]
            return {score: np.concatenate([own[score] for own in each]) for score in each[0]}

        familiar = scores(FAMILIAR)
        return {
            f"{name}_auroc{score}": auroc(familiar[score], values)
            for name in self.groups
            if name != FAMILIAR
            for score, values in scores(name).items()
        }

    def unfamiliarity(self, calibrator: Calibrator) -> tuple[Values, Values]:
        """The scores of the familiar rows, and of those at the highest levels of shift."""
        shifted = self.groups["ood"]
        return _unfamiliarity([self.familiar], calibrator), _unfamiliarity(shifted, calibrator)

    def quality(self, calibrator: Calibrator) -> dict[str, dict[float, float]]:
        """The accuracy or RMSE, and the NLL, as `{"noise_nll": {level: value}, ...}`."""
        found: dict[str, dict[float, float]] = {}
        for kind, levels in self.series.items():
            for level, predictive in levels.items():
                misses = calibrator.errors(predictive, self.y).numpy()
                real = isinstance(predictive, RealPredictive)
                quality = {"rmse": rmse(misses)} if real else {"accuracy": 1 - float(misses.mean())}
                quality["nll"] = -float(predictive.log_prob(self.y).mean())
                for name, value in quality.items():
                    found.setdefault(f"{kind}_{name}", {})[level] = value
        return found

    def epistemic_share(self) -> float:
        """The epistemic share of the total uncertainty, at the level where it is highest."""
        return max(_epistemic_share(p) for levels in self.series.values() for p in levels.values())


def _scores(
    predictive: Predictive, inputs: InputScores, calibrator: Calibrator
) -> dict[str, Values]:
    """Returns each score by the suffix of its metric. A single member has no epistemic one."""
    epistemic, total = predictive.epistemic, predictive.aleatoric
    scores = {
        "": predictive.unfamiliarity,
        "_total": total if epistemic is None else total + epistemic,
        "_epistemic": epistemic,
        "_distance": inputs.distance,
        "_shipped": calibrator.novelty(predictive, RowContext(inputs.novelty)),
    }
    return {name: np.asarray(values) for name, values in scores.items() if values is not None}


def _unfamiliarity(groups: list[Predictive], calibrator: Calibrator) -> Values:
    return torch.cat([calibrator.calibrate(group).unfamiliarity for group in groups]).numpy()


def _epistemic_share(predictive: Predictive) -> float:
    if predictive.epistemic is None:
        return 0.0
    epistemic, aleatoric = float(predictive.epistemic.sum()), float(predictive.aleatoric.sum())
    return epistemic / (epistemic + aleatoric) if epistemic else 0.0
