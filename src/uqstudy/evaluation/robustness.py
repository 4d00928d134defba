"""How a model behaves on shifted and novel rows: its quality, and whether it notices them."""

import torch

from uqstudy.calibration.calibrator import Calibrator, errors
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.metrics import Values, auroc
from uqstudy.evaluation.scores import rmse
from uqstudy.evaluation.shift import Shifted
from uqstudy.models.predictor import Predictor
from uqstudy.predictive.predictive import Predictive
from uqstudy.predictive.real import RealPredictive


class ShiftedPredictions:
    """One model's predictions for a sample of test rows, as they are and at each level of shift."""

    def __init__(self, model: Predictor, data: Prepared, shifted: Shifted) -> None:
        self.y, self.familiar = shifted.y, model.predict(shifted.x)
        self.series = {
            kind: {0.0: self.familiar} | {level: model.predict(x) for level, x in levels.items()}
            for kind, levels in shifted.series.items()
        }
        self.unfamiliar = {"ood_auroc": [levels[max(levels)] for levels in self.series.values()]}
        if data.novel is not None:
            self.unfamiliar["novel_auroc"] = [model.predict(torch.from_numpy(data.novel))]

    def aurocs(self, calibrator: Calibrator) -> dict[str, float]:
        """How well the model's uncertainty tells each kind of unfamiliar row from familiar ones."""
        familiar = _unfamiliarity([self.familiar], calibrator)
        return {
            name: auroc(familiar, _unfamiliarity(group, calibrator))
            for name, group in self.unfamiliar.items()
        }

    def unfamiliarity(self, calibrator: Calibrator) -> tuple[Values, Values]:
        """The scores of the familiar rows, and of those at the highest levels of shift."""
        shifted = self.unfamiliar["ood_auroc"]
        return _unfamiliarity([self.familiar], calibrator), _unfamiliarity(shifted, calibrator)

    def quality(self) -> dict[str, dict[float, float]]:
        """The accuracy or RMSE, and the NLL, as `{"noise_nll": {level: value}, ...}`."""
        found: dict[str, dict[float, float]] = {}
        for kind, levels in self.series.items():
            for level, predictive in levels.items():
                misses = errors(predictive, self.y).numpy()
                real = isinstance(predictive, RealPredictive)
                quality = {"rmse": rmse(misses)} if real else {"accuracy": 1 - float(misses.mean())}
                quality["nll"] = -float(predictive.log_prob(self.y).mean())
                for name, value in quality.items():
                    found.setdefault(f"{kind}_{name}", {})[level] = value
        return found

    def epistemic_share(self) -> float:
        """The epistemic share of the total uncertainty, at the level where it is highest."""
        return max(_epistemic_share(p) for levels in self.series.values() for p in levels.values())


def _unfamiliarity(groups: list[Predictive], calibrator: Calibrator) -> Values:
    return torch.cat([calibrator.calibrate(group).unfamiliarity for group in groups]).numpy()


def _epistemic_share(predictive: Predictive) -> float:
    if predictive.epistemic is None:
        return 0.0
    epistemic, aleatoric = float(predictive.epistemic.sum()), float(predictive.aleatoric.sum())
    return epistemic / (epistemic + aleatoric) if epistemic else 0.0
