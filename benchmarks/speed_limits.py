"""Times training and prediction against what bounds them. Needs the `tabm` package.

    GOMP_SPINCOUNT=1000 python benchmarks/speed_limits.py

The variable is what the stages of a study set.
The two sides of each ratio take turns, and each figure is the median of its rounds.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from unittest.mock import patch

import torch
from tabm import TabM
from tabulate import tabulate
from torch.nn import functional as F

from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.models.predictor import TrainedMethod
from uqstudy.options import parse
from uqstudy.runtime.hardware import tuned_for_training
from uqstudy.study.settings import Settings
from uqstudy.training.backprop import Backprop
from uqstudy.training.executor import LocalExecutor

MEMBERS, EPOCHS, ROUNDS = 5, 3, 3


def synthetic(rows: int) -> Prepared:
    return prepare(DataSettings(source="synthetic", rows=rows), seed=0)


def fit(data: Prepared, kind: str, width: int, batch: int, epochs: int = EPOCHS) -> TrainedMethod:
    settings = {
        "repeats": 1,
        "network": {"hidden": [width] * 2},
        "training": {"epochs": epochs, "batch_size": batch, "keep": "last"},
        "methods": {"own": {"kind": kind}},
    }
    return parse(Settings, settings).run_configs()["own"].fit(data, LocalExecutor(tune_cpu=True))


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def ratio(one: Callable[[], object], other: Callable[[], object], calls: int = 1) -> float:
    return median(seconds(one, calls) / seconds(other, calls) for _ in range(ROUNDS))


def shares_of_matrix_rates(data: Prepared) -> list[float]:
    """Of a large product's rate in torch's default library, and in the one that we train with."""
    matrix, history = torch.randn(2048, 2048), fit(data, "full_ensemble", 512, 256).history
    shares = []
    for onednn in (False, True):
        with tuned_for_training(onednn):
            peak = 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))
        shares.append(history.flops / history.seconds / peak)
    return shares


def train_tabm(data: Prepared) -> TabM:
    x, y = torch.from_numpy(data.train.x), torch.from_numpy(data.train.y)
    shape = {"n_num_features": 20, "d_out": 2, "n_blocks": 2, "d_block": 128}
    model = TabM.make(**shape, k=MEMBERS, dropout=0.0)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(128):
            optimizer.zero_grad()
            logits = model(x[rows]).flatten(0, 1)
            F.cross_entropy(logits, y[rows].repeat_interleave(MEMBERS)).backward()
            optimizer.step()
    return model.eval()


def beside_a_busy_process(work: Callable[[], object]) -> None:
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as busy:
        try:
            work()
        finally:
            busy.kill()


def by_autograd(work: Callable[[], object]) -> None:
    with patch.object(Backprop, "of", return_value=None):
        work()


def main() -> None:
    data = synthetic(20_000)
    x = torch.from_numpy(data.test.x)
    kinds = ("base", "full_ensemble", "batch_ensemble")
    base, full, batch = (fit(data, kind, 128, 128).models[0] for kind in kinds)
    tabm = train_tabm(data)
    tabm_predicts = torch.no_grad()(lambda: tabm(x).softmax(-1).mean(1))

    of_default, of_ours = zip(*(shares_of_matrix_rates(data) for _ in range(ROUNDS)), strict=True)
    found = {
        "512 wide: FLOP rate over a large matrix product's": median(of_default),
        "The same, over that product's in the library that we train with": median(of_ours),
        "BatchEnsemble training: speed over TabM's": ratio(
            lambda: train_tabm(data), lambda: fit(data, "batch_ensemble", 128, 128)
        ),
        "BatchEnsemble prediction: speed over TabM's": ratio(
            tabm_predicts, lambda: batch.predict(x).mean, 10
        ),
        "One row: 5 members' time over one network's": ratio(
            lambda: full.predict(x[:1]).mean, lambda: base.predict(x[:1]).mean, 500
        ),
    }
    for width in (16, 128):
        work = partial(fit, data, "full_ensemble", width, 128)
        name = f"{width} wide: time by autograd over that with hand-written gradients"
        found[name] = ratio(partial(by_autograd, work), work)
    for width, batch_size in ((16, 64), (128, 128), (512, 256)):
        work = partial(fit, data, "full_ensemble", width, batch_size)
        name = f"{width} wide, beside a busy process: time over that alone"
        found[name] = ratio(partial(beside_a_busy_process, work), work)
    small, large = synthetic(100_000), synthetic(1_000_000)
    found["An epoch of a million rows: time over 100,000 rows'"] = ratio(
        lambda: fit(large, "full_ensemble", 128, 512, 1),
        lambda: fit(small, "full_ensemble", 128, 512, 1),
    )
    print(tabulate(found.items(), ["Work", "Ratio"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
