"""Compare uncertainty methods, and use them in PyTorch. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqstudy.api.calibrating import calibrate
    from uqstudy.api.contract import check_method
    from uqstudy.api.estimators import UQClassifier, UQRegressor
    from uqstudy.api.fitting import fit
    from uqstudy.api.members import member_predictions
    from uqstudy.api.wrapping import wrap
    from uqstudy.distributions.classes import ClassPredictive
    from uqstudy.distributions.outputs import register_output
    from uqstudy.distributions.outputs.custom import CustomOutput
    from uqstudy.distributions.predictive import entropy_split, variance_split
    from uqstudy.distributions.real import RealPredictive
    from uqstudy.errors import UserError
    from uqstudy.methods import register_method
    from uqstudy.methods.method import Method
    from uqstudy.models.loading import load
    from uqstudy.models.network_model import Model
    from uqstudy.networks.rank_one import BatchEnsembleLinear, BatchEnsembleMLP
    from uqstudy.shipping.export import Export, load_export
    from uqstudy.training.trainer import Trainer

__all__ = [
    "BatchEnsembleLinear",
    "BatchEnsembleMLP",
    "ClassPredictive",
    "CustomOutput",
    "Export",
    "Method",
    "Model",
    "RealPredictive",
    "Trainer",
    "UQClassifier",
    "UQRegressor",
    "UserError",
    "calibrate",
    "check_method",
    "entropy_split",
    "fit",
    "load",
    "load_export",
    "member_predictions",
    "register_method",
    "register_output",
    "variance_split",
    "wrap",
]

# Imported on first use, so that a stage which needs no torch does not wait for it.
_NAMES = {
    "api.calibrating": ["calibrate"],
    "api.contract": ["check_method"],
    "api.estimators": ["UQClassifier", "UQRegressor"],
    "api.fitting": ["fit"],
    "api.members": ["member_predictions"],
    "api.wrapping": ["wrap"],
    "distributions.classes": ["ClassPredictive"],
    "distributions.outputs": ["register_output"],
    "distributions.outputs.custom": ["CustomOutput"],
    "distributions.predictive": ["entropy_split", "variance_split"],
    "distributions.real": ["RealPredictive"],
    "errors": ["UserError"],
    "methods": ["register_method"],
    "methods.method": ["Method"],
    "models.loading": ["load"],
    "models.network_model": ["Model"],
    "networks.rank_one": ["BatchEnsembleLinear", "BatchEnsembleMLP"],
    "shipping.export": ["Export", "load_export"],
    "training.trainer": ["Trainer"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"uqstudy.{module}"), name)
    raise AttributeError(f"module 'uqstudy' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
