"""Compare uncertainty methods, and use them in PyTorch. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqstudy.api import fit
    from uqstudy.errors import UserError
    from uqstudy.estimators import UQClassifier, UQRegressor
    from uqstudy.models.loading import load
    from uqstudy.models.network_model import Model
    from uqstudy.networks.rank_one import BatchEnsembleLinear, BatchEnsembleMLP
    from uqstudy.predictive.classes import ClassPredictive
    from uqstudy.predictive.real import RealPredictive
    from uqstudy.predictive.splits import entropy_split, variance_split
    from uqstudy.shipping.export import Export, load_export

__all__ = [
    "BatchEnsembleLinear",
    "BatchEnsembleMLP",
    "ClassPredictive",
    "Export",
    "Model",
    "RealPredictive",
    "UQClassifier",
    "UQRegressor",
    "UserError",
    "entropy_split",
    "fit",
    "load",
    "load_export",
    "variance_split",
]

# Imported on first use, so that a stage which needs no torch does not wait for it.
_MODULES = {
    "BatchEnsembleLinear": "networks.rank_one",
    "BatchEnsembleMLP": "networks.rank_one",
    "ClassPredictive": "predictive.classes",
    "Export": "shipping.export",
    "Model": "models.network_model",
    "RealPredictive": "predictive.real",
    "UQClassifier": "estimators",
    "UQRegressor": "estimators",
    "UserError": "errors",
    "entropy_split": "predictive.splits",
    "fit": "api",
    "load": "models.loading",
    "load_export": "shipping.export",
    "variance_split": "predictive.splits",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'uqstudy' has no attribute '{name}'")
    return getattr(import_module(f"uqstudy.{_MODULES[name]}"), name)
