"""How each metric is named and written."""

import math

from uqstudy.evaluation.results import Difference, MethodResults

UNDEFINED = "n/a"
LABELS = {
    "accuracy": "Accuracy",
    "confidence": "Confidence",
    "nll": "NLL",
    "brier": "Brier",
    "ece": "ECE",
    "aurc": "AURC",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage": "Coverage",
    "interval_width": "Width",
    "set_size": "Set size",
    "aleatoric": "Aleatoric",
    "epistemic": "Epistemic",
    "aleatoric_entropy": "Aleatoric entropy",
    "epistemic_entropy": "Mutual information",
    "ood_auroc": "OOD AUROC",
    "novel_auroc": "Novel AUROC",
    "accepted_share": "Share accepted",
    "accepted_error": "Error when accepted",
    "train_seconds": "Training (s)",
    "train_flops": "Training FLOPs",
    "latency_ms": "Latency (ms)",
    "predict_flops": "Prediction FLOPs",
    "parameters": "Parameters",
}
COUNTS = {"train_flops", "predict_flops", "parameters"}
OF_ANY_SIZE = {"rmse", "crps", "interval_width", "aleatoric", "epistemic", "aurc"}
TIMES = {"train_seconds", "latency_ms"}


def written(name: str, value: float, like: float | None = None) -> str:
    """Formats a metric's value, with as many decimal places as suit the size of `like`."""
    name = name.removesuffix("_calibrated")
    if name in COUNTS:
        return count(value)
    size = abs(value if like is None else like)
    if size and not 1e-4 <= size < 1e7 and (name in OF_ANY_SIZE or size > 1):
        return f"{value:.2e}"
    places = 2 if name in TIMES else 3
    if name in OF_ANY_SIZE and size:
        places = max(0, (3 if size >= 1 else 2) - math.floor(math.log10(size)))
    return f"{value:,.{places}f}"


def count(value: float) -> str:
    thousands = min(5, int(math.log10(max(float(f"{value:.3g}"), 1))) // 3)
    return f"{value / 1000**thousands:.3g} {' kMGTP'[thousands]}".strip()


def estimate(method: MethodResults, name: str, interval: bool = True) -> str:
    mean, margin = method.means.get(name), method.margins.get(name)
    if mean is None:
        return UNDEFINED
    if margin is None or not interval:
        return written(name, mean)
    return f"{written(name, mean)} ± {written(name, margin, mean)}"


def gap(name: str, difference: Difference, like: float) -> list[str]:
    """The difference, and its margins over reruns and over rows."""
    margins = (difference.over_reruns, difference.over_rows)
    return [
        ("+" if difference.mean >= 0 else "") + written(name, difference.mean, like),
        *(UNDEFINED if m is None else f"±{written(name, m, like)}" for m in margins),
    ]
