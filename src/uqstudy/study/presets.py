"""The settings that a new study starts with."""

import math
from collections.abc import Sized
from typing import Any

from uqstudy.distributions.outputs import OUTPUTS

Raw = dict[str, Any]
NETWORK_METHODS: Raw = {
    key: {}
    for key in ("full_ensemble", "sub_ensemble", "batch_ensemble", "swag", "mc_dropout", "bnn")
} | {"laplace": {}}
REFERENCE_METHODS: Raw = {key: {} for key in ("linear", "forest", "boosted_trees")}
WITH_BLEND: Raw = {"blend": {"enabled": True}}
FOLDS: Raw = {"data": {"split": {"folds": 5}}}
REAL_OUTPUTS = [name for name, output in OUTPUTS.items() if output.task == "regression"]

EXAMPLES: dict[str, Raw] = {
    "digits": {
        **FOLDS,
        **WITH_BLEND,
        "network": {"dropout": 0.1},
        "training": {"epochs": 30, "lr": 0.006},
        "methods": NETWORK_METHODS | REFERENCE_METHODS,
    },
    "synthetic": {
        "network": {"hidden": [16, 16]},
        "training": {
            "epochs": 100,
            "lr": 1e-3,
            "schedule": "constant",
            "weight_decay": 0.0,
            "keep": "last",
        },
        "methods": {
            "full_ensemble": {"members": 3},
            "sub_ensemble": {"heads": 3},
            "batch_ensemble": {"members": 3},
            "swag": {},
        },
    },
    "diabetes": {
        **WITH_BLEND,
        "data": {"split": {"folds": 5, "calibration": 0.0}},
        "network": {"hidden": [64, 64], "output": "gaussian"},
        "training": {"epochs": 30},
        "methods": NETWORK_METHODS | REFERENCE_METHODS,
    },
    "gap": {
        "network": {"hidden": [64, 64], "output": "gaussian"},
        "training": {"epochs": 100},
        "methods": NETWORK_METHODS | {"multi_swag": {}},
    },
    "bimodal": {
        "repeats": 3,
        "network": {"hidden": [64, 64], "output": "mixture"},
        "methods": {name: {"kind": "full_ensemble", "output": name} for name in REAL_OUTPUTS},
    },
    "cifar10": {
        "repeats": 1,
        "data": {"split": {"validation": 0.05, "calibration": 0.05}},
        "network": {"kind": "cnn"},
        "training": {
            "epochs": 10,
            "batch_size": 128,
            "optimizer": "muon",
            "lr": 0.012,
            "weight_decay": 0.15,
            "flip": True,
            "shift": 1,
        },
        "methods": {
            "full_ensemble": {},
            "sub_ensemble": {"head_layers": 3, "head_share": 0.6},
            "batch_ensemble": {},
            "swag": {"samples": 10, "epochs": 4},
            "mc_dropout": {"samples": 10},
        },
    },
}


def split_for_table(rows: int) -> Raw:
    """Five folds, or three where training is slow, and calibration rows if 200 can be spared."""
    calibration = max(0.02, min(0.1, round(1000 / rows, 2))) if rows >= 2000 else 0.0
    return {"folds": 5 if rows <= 50_000 else 3, "calibration": calibration}


def for_table(rows: int, numbers: int, real: bool) -> Raw:
    """The network and its training, from the count of training rows and of numeric inputs.

    Larger tables get larger batches and fewer epochs, so that a study stays within minutes.
    """
    rows_seen = min(1_000_000, 6000 * math.sqrt(rows)) if real else min(400_000, 60 * rows)
    periodic = min(12, (256 if rows <= 20_000 else 128) // max(1, numbers))
    return {
        "network": {
            "hidden": [64 if rows < 2000 else 128] * (3 if real and rows > 20_000 else 2),
            "periodic": periodic if periodic >= 4 else 0,
            "activation": "silu" if real else "relu",
            "dropout": 0.0 if real else 0.2 if rows < 10_000 else 0.1,
            "output": "mixture" if real else "auto",
        },
        "training": {
            "epochs": max(8, min(400, round(rows_seen / rows))),
            "batch_size": max(32, min(512, 2 ** round(math.log2(1.8 * math.sqrt(rows))))),
            "lr": 0.01,
            "weight_decay": 0.05,
            "clip": 1.0,
            "average": 0.05,
        },
    }


def methods_for_table(rows: int, recipe: Raw) -> Raw:
    """Takes the result of `for_table`, after any changes to it."""
    real = recipe["network"]["output"] != "auto"
    draws = {"samples": 10 if rows > 20_000 else 15} if real else {}  # each is slow to score
    # Without dropout of its own the target is real, and a higher rate would drown a precise one.
    masks = {"rate": recipe["network"]["dropout"] or 0.03}
    snapshots = {"epochs": max(6, min(20, recipe["training"]["epochs"] // 2))}
    boosting = {"boosted_trees": {"lr": 0.08, "extra_trees": False} if rows > 50_000 else {}}
    sampled = {
        "swag": draws | snapshots,
        "mc_dropout": draws | masks,
        "bnn": draws,
        "laplace": draws,
    }
    return NETWORK_METHODS | sampled | REFERENCE_METHODS | boosting


def for_images(images: int, size: int) -> Raw:
    """Pools until about four pixels are left. Mirroring is off, as it ruins digits and text."""
    pools = max(1, round(math.log2(size / 4)))
    widths = [24, 48, 96, 96, 96, 96, 96, 96][: pools + 1]
    epochs = max(8, min(40, round(32_000 / images)))
    draws = {"samples": 10}
    return {
        "repeats": 3 if images * size**2 < 500_000 else 1,
        "network": {"kind": "cnn", "blocks": [*(f"{w} pool" for w in widths[:-1]), widths[-1]]},
        "training": {
            "epochs": epochs,
            "batch_size": max(32, min(128, 2 ** round(math.log2(images / 100)))),
            "lr": 6e-3,
            "weight_decay": 0.1,
        },
        "methods": {  # no bnn: on a CPU it adds the time of another full ensemble
            "full_ensemble": {},
            "batch_ensemble": {},
            "sub_ensemble": {"head_layers": min(3, pools + 1)},
            "swag": draws | {"epochs": max(4, epochs // 3)},
            "mc_dropout": draws,
            "laplace": {},
        },
    }


def for_features(rows: int, classes: Sized | None) -> Raw:
    """For an encoder's features. Trees are left out: they are slow on hundreds of dense inputs.

    A few classes are told apart within a few hundred steps, and then the network overfits.
    """
    real, quick = classes is None, classes is not None and len(classes) <= 20
    epochs = max(6, min(40, round((40_000 if quick else 100_000) / rows)))
    few = {"samples": 10}
    return {
        **WITH_BLEND,
        "network": {"hidden": [256, 256], "dropout": 0.3, "output": "mixture" if real else "auto"},
        "training": {
            "epochs": epochs,
            "batch_size": max(32, min(256, 2 ** round(math.log2(1.8 * math.sqrt(rows))))),
            "lr": 0.001 if quick else 0.003,
            "weight_decay": 0.3,
            "average": 0.05,
        },
        "methods": NETWORK_METHODS
        | {
            "swag": few | {"epochs": max(4, epochs // 3)},
            "mc_dropout": few | {"rate": 0.3},
            "bnn": few,
            "laplace": few,
            "linear": {},
        },
    }
