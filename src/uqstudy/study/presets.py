"""The settings that a new study starts with."""

import math
from collections.abc import Sized
from typing import Any

from uqstudy.distributions.outputs import OUTPUTS
from uqstudy.kinds import KINDS
from uqstudy.options import AUTO, TaskName

Raw = dict[str, Any]
# The usual baselines, and the packed ensemble, which often leads for its cost (docs/choosing.md).
NETWORK_METHODS: Raw = {
    key: {}
    for key in (
        *("full_ensemble", "sub_ensemble", "batch_ensemble", "packed_ensemble"),
        *("swag", "mc_dropout", "laplace"),
    )
}
TUNED_METHODS: Raw = NETWORK_METHODS | {
    "sub_ensemble": {"head_layers": AUTO},
    "swag": {"lr": {"tune": [0.05, 0.01, 0.002, 0.0004]}},
    "mc_dropout": {"rate": AUTO},
}
SAMPLED = ("swag", "mc_dropout", "laplace")
REFERENCE_METHODS: Raw = {
    "linear": {},
    "forest": {"input_share": AUTO},
    "boosted_trees": {"leaves": AUTO},
}
TUNED_TRAINING: Raw = {
    **dict.fromkeys(("epochs", "lr", "weight_decay", "input_noise"), AUTO),
    # An epoch that is picked on the validation rows would flatter the noisiest recipes and methods.
    **{"clip": 1.0, "average": 0.05, "keep": "last"},
}
TUNING_PIXELS = 1e8  # that all candidates together may see, in a network trained from scratch
TEST_ROWS = 10_000
MUON_ROWS = 2000  # training rows, above which Muon is tried. With fewer, more epochs cost less
JUDGING_ROWS = 2000  # tuning takes as many folds as hold so many validation rows
WITH_BLEND: Raw = {"blend": {"enabled": True}}
FOLDS: Raw = {"data": {"split": {"folds": 5}}}
REAL_OUTPUTS = [name for name, output in OUTPUTS.items() if output.task == "regression"]

EXAMPLES: dict[str, Raw] = {
    "digits": {
        **FOLDS,
        **WITH_BLEND,
        "network": {"dropout": AUTO},
        "training": TUNED_TRAINING,
        "methods": TUNED_METHODS | REFERENCE_METHODS,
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
        "network": {"hidden": [64, 64], "dropout": AUTO, "output": "gaussian"},
        "training": TUNED_TRAINING,
        "methods": TUNED_METHODS | REFERENCE_METHODS,
    },
    "gap": {
        "network": {"hidden": [64, 64], "output": "gaussian"},
        "training": {"epochs": 100},
        "methods": NETWORK_METHODS | {"bnn": {}, "multi_swag": {}, "sghmc": {}, "sngp": {}},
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
    return {"folds": 5 if rows <= 50_000 else 3, "calibration": calibration} | share_to_test(rows)


def share_to_test(rows: int) -> Raw:
    """A fifth of the rows, or fewer where that would only slow the study."""
    return {"test": max(0.02, min(0.2, round(TEST_ROWS / rows, 2)))}


def for_table(
    rows: int, numbers: int, task: TaskName, positive: bool = False, noiseless: bool = False
) -> Raw:
    """The network, its tuning and the methods, from the count of training rows and of numbers.

    Larger tables get larger batches and a smaller budget, so that a study stays within minutes.
    """
    real = KINDS[task].has_density
    rows_seen = min(500_000, 2700 * math.sqrt(rows))  # more gains under 1% on the benchmarks
    epochs = max(8, min(100, round(rows_seen / rows)))
    if noiseless:  # where the error goes on falling, by a third on the UCI yachts
        epochs = min(400, round(6000 / math.sqrt(rows)))
    large = rows > 20_000
    periodic = min(12, (128 if large else 256) // max(1, numbers))
    # A number's distribution is slow to score, so it gets fewer draws.
    draws = {"samples": 10 if large else 15} if task in ("regression", "count") else {}
    trees = {"boosted_trees": {"lr": 0.08, "extra_trees": False}} if rows > 50_000 else {}
    # Muon's steps are slower, and reach a much smaller error where there is little noise.
    muon = {"optimizer": {"tune": ["adamw", "muon"]}} if real and rows > MUON_ROWS else {}
    return {
        "network": {
            "hidden": [96 if rows < 2000 else 128] * (3 if real and large else 2),
            **({"periodic": periodic, "periodic_scale": AUTO} if periodic >= 4 else {}),
            "activation": "silu" if real else "relu",
            "dropout": AUTO,
            "output": KINDS[task].preset_output,
        },
        "training": TUNED_TRAINING | muon | {"batch_size": _batch_size(rows, 512)},
        "tune": _budget(rows, epochs, candidates=8 if large else 16),
        "methods": _with(
            TUNED_METHODS | REFERENCE_METHODS,
            dict.fromkeys(SAMPLED, draws),
            {"swag": {"epochs": max(6, min(20, epochs // 4))}},
            trees,
            {key: {"logarithmic": AUTO} for key in ("linear", "boosted_trees") if positive},
        ),
    }


def for_images(images: int, size: int) -> Raw:
    """The settings for raw images.

    The network pools until about four pixels are left. Mirroring is off, as it ruins digits and
    text.
    """
    pools = max(1, round(math.log2(size / 4)))
    widths = [24, 48, 96, 96, 96, 96, 96, 96][: pools + 1]
    epochs = max(8, min(40, round(32_000 / images)))
    candidates = min(8, round(TUNING_PIXELS / (epochs * images * size**2)))
    tuned = candidates >= 3
    draws = {"samples": 10}
    methods = {
        "full_ensemble": {},
        "batch_ensemble": {},
        "packed_ensemble": {},
        "sub_ensemble": {"head_layers": AUTO if tuned else min(3, pools + 1)},
        "swag": draws | {"epochs": max(4, epochs // 3)},
        "mc_dropout": draws | ({"rate": AUTO} if tuned else {}),
        "laplace": {},
    }
    return {
        "repeats": 3 if images * size**2 < 500_000 else 1,
        "network": {"kind": "cnn", "blocks": [*(f"{w} pool" for w in widths[:-1]), widths[-1]]},
        "training": {
            "epochs": epochs,
            "batch_size": max(32, min(128, 2 ** round(math.log2(images / 100)))),
            "lr": AUTO if tuned else 6e-3,
            "weight_decay": AUTO if tuned else 0.1,
            "keep": "calibrated",
        },
        "tune": {"candidates": max(3, candidates), "epochs": epochs, "folds": 1},
        "methods": methods,
    }


def for_features(rows: int, classes: Sized | None, task: TaskName = "classification") -> Raw:
    """The settings for an encoder's features.

    Trees are left out: they are slow on hundreds of dense inputs.

    A few classes are told apart within a few hundred steps, and then the network overfits.
    """
    quick = classes is not None and len(classes) <= 20
    epochs = max(6, min(40, round((40_000 if quick else 100_000) / rows)))
    return {
        **WITH_BLEND,
        "network": {"hidden": [256, 256], "dropout": AUTO, "output": KINDS[task].preset_output},
        "training": TUNED_TRAINING | {"batch_size": _batch_size(rows, 256)},
        "tune": _budget(rows, epochs, candidates=8),
        "methods": _with(
            TUNED_METHODS | {"linear": {}},
            {key: {"samples": 10} for key in SAMPLED},
            {"swag": {"epochs": max(4, epochs // 3)}},
        ),
    }


def _batch_size(rows: int, largest: int) -> int:
    return int(max(32, min(largest, 2 ** round(math.log2(1.8 * math.sqrt(rows))))))


def _budget(rows: int, epochs: int, candidates: int) -> Raw:
    """The `tune` block. Each of five folds validates on a quarter as many rows as it trains on."""
    folds = max(1, min(5, round(JUDGING_ROWS / (rows / 4))))
    return {"candidates": candidates, "epochs": epochs, "folds": folds}


def _with(methods: Raw, *changes: Raw) -> Raw:
    """Changes single settings of these methods."""
    return {
        key: {
            name: value
            for block in (methods, *changes)
            for name, value in block.get(key, {}).items()
        }
        for key in methods
    }
