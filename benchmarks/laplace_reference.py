"""Compares our last-layer Laplace with laplace-torch's, on one trained network.

python benchmarks/laplace_reference.py    # needs `pip install laplace-torch`
"""

import time

import torch
from laplace import Laplace
from tabulate import tabulate
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import uqstudy


def trained(x: torch.Tensor, y: torch.Tensor, outputs: int) -> nn.Module:
    module = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, outputs))
    optimizer = torch.optim.AdamW(module.parameters(), 0.01)
    for _ in range(300):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy if outputs > 1 else nn.functional.mse_loss
        loss(module(x).squeeze(1), y).backward()
        optimizer.step()
    return module.eval()


def compare(task: str) -> list[object]:
    """The error is of the epistemic part, on rows twice as spread out as the training rows."""
    x, new, real = torch.randn(1000, 4), 2 * torch.randn(200, 4), task == "regression"
    noisy = x[:, :3].sin() + 0.3 * torch.randn(1000, 3)
    y = noisy.sum(1) if real else noisy.argmax(1)
    module = trained(x, y, 1 if real else 3)
    start = time.perf_counter()
    model = uqstudy.wrap(
        module,
        (x, y),
        validation=(x, y),
        method={"kind": "laplace", "samples": 1000, "prior_precision": "evidence"},
    )
    seconds, ours = time.perf_counter() - start, model.predict(new)
    noise = float((module(x).detach()[:, 0] - y).square().mean().sqrt()) if real else 1.0
    theirs = Laplace(module, task, "last_layer", "full", sigma_noise=noise)
    theirs.fit(DataLoader(TensorDataset(x, y[:, None] if real else y), 256))
    theirs.optimize_prior_precision("glm", "marglik", n_steps=300, prior_structure="scalar")
    if real:
        epistemic = theirs(new)[1].flatten()
    else:
        _, epistemic = uqstudy.entropy_split(theirs.predictive_samples(new, n_samples=5000))
    ratios = ours.epistemic / epistemic.detach()
    return [task, *ratios.quantile(ratios.new_tensor([0.05, 0.5, 0.95])).tolist(), seconds]


if __name__ == "__main__":
    torch.manual_seed(0)
    header = ["Task", "Epistemic, ours over theirs: 5%", "Median", "95%", "Our seconds"]
    rows = [compare(task) for task in ("regression", "classification")]
    print(tabulate(rows, header, "github", floatfmt=".2f"))
