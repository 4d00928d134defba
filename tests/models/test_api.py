import json

import pytest
import torch
from problems import classes, same_weights, values
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import uqstudy
from uqstudy import UserError
from uqstudy.methods import METHODS

QUICK = {"training": {"epochs": 15, "lr": 0.02}}


def dense(outputs):
    return nn.Sequential(
        nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, outputs)
    )


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(16, 16), nn.LayerNorm(16)

    def forward(self, x):
        return self.norm(x + self.inner(x).relu())


def custom(outputs):
    return nn.Sequential(nn.Linear(4, 16), Residual(), nn.Linear(16, outputs))


@pytest.mark.parametrize("kind", METHODS)
def test_every_method_takes_the_users_own_layers(kind, tmp_path):
    x, y = classes(100, seed=2)
    model = uqstudy.fit(custom, classes(), method=kind, **QUICK)
    model.save(tmp_path)
    assert (model.predict(x).prediction == y).double().mean() > 0.8
    assert torch.equal(uqstudy.load(tmp_path, custom).predict(x).mean, model.predict(x).mean)


def test_tensors_arrays_and_a_loader_give_one_model_and_leave_torchs_generator():
    x, y = values()
    sources = [(x.numpy(), y.numpy()), DataLoader(TensorDataset(x, y[:, None]), 32)]
    state = torch.get_rng_state()
    expected = uqstudy.fit(dense, (x, y), **QUICK)
    assert torch.equal(state, torch.get_rng_state())
    assert all(
        same_weights(uqstudy.fit(dense, s, **QUICK).members, expected.members) for s in sources
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "swagg"}, "Did you mean 'swag'"),
        ({"method": {"kind": "mc_dropout", "rate": 0}}, r"method\.rate"),
        ({"training": {"epocs": 3}}, r"training\.epocs"),
        ({"output": "categorical"}, "Classes must be numbered"),
        ({"data": (torch.ones(9, 4), torch.ones(9))}, "nothing to learn"),
        ({"data": (torch.ones(9, 4), torch.ones(8))}, "needs x as"),
        ({"data": (torch.ones(9, 4) / 0, torch.ones(9))}, "infinity in row 0"),
        ({"network": dense(2)}, "a new module on each call"),
        ({"network": lambda _: dense(7)}, r"It gives \(2, 7\)"),
        ({"network": lambda n: nn.Linear(4, n), "method": "sub_ensemble"}, "no place to cut"),
    ],
)
def test_slips_get_a_message(options, message):
    with pytest.raises(UserError, match=message):
        uqstudy.fit(**{"network": dense, "data": values(), **options})


def test_loading_says_what_is_wrong(tmp_path):
    uqstudy.fit(dense, values(), method="base", **QUICK).save(tmp_path)
    for factory, message in ((None, "Pass its factory"), (custom, "does not fit this network")):
        with pytest.raises(UserError, match=message):
            uqstudy.load(tmp_path, factory)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        uqstudy.load(tmp_path, dense)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade uqstudy"):
        uqstudy.load(tmp_path, dense)
