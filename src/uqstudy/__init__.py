"""Compare uncertainty methods, and use them in PyTorch. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqstudy.api.contract import check_method
    from uqstudy.api.fitting import fit, wrap
    from uqstudy.errors import UserError
    from uqstudy.estimators import UQClassifier, UQRegressor
    from uqstudy.methods import register_method
    from uqstudy.methods.method import Method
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
    "Method",
    "Model",
    "RealPredictive",
    "UQClassifier",
    "UQRegressor",
    "UserError",
    "check_method",
    "entropy_split",
    "fit",
    "load",
    "load_export",
    "register_method",
    "variance_split",
    "wrap",
]

# Imported on first use, so that a stage which needs no torch does not wait for it.
_MODULES = {
    "BatchEnsembleLinear": "networks.rank_one",
    "BatchEnsembleMLP": "networks.rank_one",
    "ClassPredictive": "predictive.classes",
    "Export": "shipping.export",
    "Method": "methods.method",
    "Model": "models.network_model",
    "RealPredictive": "predictive.real",
    "UQClassifier": "estimators",
    "UQRegressor": "estimators",
    "UserError": "errors",
    "check_method": "api.contract",
    "entropy_split": "predictive.splits",
    "fit": "api.fitting",
    "load": "models.loading",
    "load_export": "shipping.export",
    "register_method": "methods",
    "variance_split": "predictive.splits",
    "wrap": "api.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'uqstudy' has no attribute '{name}'")
    return getattr(import_module(f"uqstudy.{_MODULES[name]}"), name)
