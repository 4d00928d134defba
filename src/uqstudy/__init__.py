"""Compare uncertainty methods, and use them in PyTorch. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqstudy.core.interface import fit
    from uqstudy.core.methods.batch_ensemble import BatchEnsembleLinear, BatchEnsembleMLP
    from uqstudy.core.model import Model, load
    from uqstudy.core.predictive.classes import ClassPredictive
    from uqstudy.core.predictive.real import RealPredictive
    from uqstudy.core.predictive.splits import entropy_split, variance_split
    from uqstudy.errors import UserError
    from uqstudy.shipping.export import Export, load_export

__all__ = [
    "BatchEnsembleLinear",
    "BatchEnsembleMLP",
    "ClassPredictive",
    "Export",
    "Model",
    "RealPredictive",
    "UserError",
    "entropy_split",
    "fit",
    "load",
    "load_export",
    "variance_split",
]

# Imported on first use, so that a stage which needs no torch does not wait for it.
_HOMES = {
    "BatchEnsembleLinear": "core.methods.batch_ensemble",
    "BatchEnsembleMLP": "core.methods.batch_ensemble",
    "ClassPredictive": "core.predictive.classes",
    "Export": "shipping.export",
    "Model": "core.model",
    "RealPredictive": "core.predictive.real",
    "UserError": "errors",
    "entropy_split": "core.predictive.splits",
    "fit": "core.interface",
    "load": "core.model",
    "load_export": "shipping.export",
    "variance_split": "core.predictive.splits",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'uqstudy' has no attribute '{name}'")
    return getattr(import_module(f"uqstudy.{_HOMES[name]}"), name)
