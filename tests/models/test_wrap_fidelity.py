"""A wrapped module gets exactly what it was trained on, and keeps its skill."""

import numpy as np
import pandas as pd
import pytest
import torch
from commands import exit_code, saved
from torch import nn

import uqstudy
from uqstudy import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def linear(weights, bias):
    layer = nn.Linear(len(weights[0]), len(weights))
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    return layer


class Applied(nn.Module):
    """A fixed linear layer, with a function before it and one after it."""

    def __init__(self, layer, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.before, self.after = before, after
        self.trunk = linear(np.eye(layer.in_features).tolist(), [0.0] * layer.in_features)
        self.last = layer

    def forward(self, x):
        return self.after(self.last(self.trunk(self.before(x))))


def pictures(rows, seed, shape=(1, 2, 2)):
    """The class is whether the first pixel is over 100."""
    x = torch.randint(256, (rows, *shape), generator=torch.Generator().manual_seed(seed)).byte()
    return x, (x.flatten(1)[:, 0] > 100).long()


def numbers(rows, seed):
    x = torch.randn(rows, 2, generator=torch.Generator().manual_seed(seed))
    return x, (x[:, 0] > 0.5 * x[:, 1]).long()


def accuracy(model, x, y):
    return float((model.predict(x).mean.argmax(1) == y).double().mean())


BRIGHT = [[0.0] * 4, [50.0, 0, 0, 0]], [0.0, -50 * 100.5 / 255]
PIXEL_READERS = {
    "scales bytes itself": lambda x: x.flatten(1).float() / 255,
    "divides whatever it gets": lambda x: x.flatten(1) / 255,
    "was trained on scaled pixels": lambda x: x.flatten(1),
}


@pytest.mark.parametrize("shape", [(1, 2, 2), (4,)])
@pytest.mark.parametrize("reader", PIXEL_READERS)
def test_bytes_reach_the_module_as_in_its_training(reader, shape, tmp_path):
    module = Applied(linear(*BRIGHT), before=PIXEL_READERS[reader])
    data, validation, unseen, (x, y) = (pictures(300, seed, shape) for seed in range(4))
    model = uqstudy.wrap(module, data, validation=validation)
    assert accuracy(model, x, y) > 0.98
    uqstudy.calibrate(model, unseen).save(tmp_path / "export")
    answers = uqstudy.load_export(tmp_path / "export", module).predict(x)
    assert (answers["prediction"].astype(int) == y.numpy()).mean() > 0.98


@pytest.mark.parametrize("sigmoid", [torch.sigmoid, lambda logit: 1 / (1 + (-logit).exp())])
def test_a_module_that_gives_a_probability_is_refused(sigmoid):
    module = Applied(linear([[6.0, -3.0]], [0.0]), after=sigmoid)
    with pytest.raises(UserError, match="gives probabilities, and should give logits"):
        uqstudy.wrap(module, numbers(400, 0), validation=numbers(200, 1), method="base")


def as_frame(rows, seed):
    x, y = numbers(rows, seed)
    return pd.DataFrame(x.numpy(), columns=["height", "age"]), pd.Series(y.numpy())


def test_a_frames_columns_go_by_name_through_every_step(tmp_path):
    def swapped(rows, seed):
        x, y = as_frame(rows, seed)
        return x[["age", "height"]], y

    module = Applied(linear([[0.0, 0.0], [6.0, -3.0]], [0.0, 0.0]))
    uqstudy.wrap(module, as_frame(400, 0), validation=swapped(200, 1)).save(tmp_path / "model")
    model, (x, y) = uqstudy.load(tmp_path / "model", module), swapped(500, 2)
    assert accuracy(model, x, torch.tensor(y)) > 0.95
    answers = uqstudy.calibrate(model, swapped(300, 3)).predict(x)
    assert (answers["prediction"].astype(int) == y).mean() > 0.95
    with pytest.raises(UserError, match="'height'"):
        model.predict(x.rename(columns={"height": "size"}))


@pytest.mark.parametrize(
    ("undo", "message"),
    [(torch.exp, "the logarithm of y"), (lambda output: 3 + 2 * output, "a standardised y")],
)
def test_a_module_that_was_trained_on_another_scale_of_y_is_refused(undo, message):
    def prices(rows, seed):
        x = numbers(rows, seed)[0]
        return x, undo(x[:, 0] + 0.1 * x[:, 1])

    module = Applied(linear([[1.0, 0.0]], [0.0]))
    with pytest.raises(UserError, match=message):
        uqstudy.wrap(module, prices(400, 0), validation=prices(200, 1))


def test_a_wrapped_model_that_is_clearly_worse_than_the_module_is_refused():
    module = Applied(linear([[0.0, 0.0], [6.0, -3.0]], [0.0, 0.0]))
    x, y = numbers(400, 0)
    swag = {"kind": "swag", "lr": 0.5, "epochs": 5}
    with pytest.raises(UserError, match=r"swag would take its accuracy from 1\.000 to 0\.\d"):
        uqstudy.wrap(module, (x, 1 - y), validation=numbers(200, 1), method=swag)


@pytest.mark.parametrize("rows", [numbers, pictures])
def test_the_rows_that_wrap_got_do_not_calibrate(rows, tmp_path):
    module = Applied(linear([[0.0, 0.0], [6.0, -3.0]], [0.0, 0.0]))
    if rows is pictures:
        module = Applied(linear(*BRIGHT), before=PIXEL_READERS["scales bytes itself"])
    data, unseen = rows(300, 0), rows(100, 2)
    uqstudy.wrap(module, data, validation=rows(100, 1)).save(tmp_path / "model")
    model = uqstudy.load(tmp_path / "model", module)
    with pytest.raises(UserError, match="300 rows that the model trained on are left out"):
        uqstudy.calibrate(model, data)
    # The hashes are so short that about one new row in a hundred matches too.
    with pytest.warns(UserWarning, match="30[0-5] rows that the model trained on are left out"):
        mixed = uqstudy.calibrate(model, tuple(map(torch.cat, zip(data, unseen, strict=True))))
    assert 70 <= mixed.metadata.calibrator.evidence[""] <= 80  # four fifths of the new rows


def test_nor_do_they_recalibrate(tmp_path):
    code = "from torch import nn\nbuild = lambda: nn.Sequential(nn.Linear(2, 2))\n"
    (tmp_path / "mine.py").write_text(code)
    module = nn.Sequential(linear([[0.0, 0.0], [6.0, -3.0]], [0.0, 0.0]))
    x, y = as_frame(300, 0)
    model = uqstudy.wrap(module, (x, y), validation=as_frame(100, 1))
    uqstudy.calibrate(model, as_frame(100, 2)).save(tmp_path / "export")
    words = tmp_path / "export", saved(x.assign(y=y), tmp_path), "-o", tmp_path / "new"
    error = exit_code("recalibrate", *words, "--network", f"{tmp_path}/mine.py:build")
    assert "has only rows that the model trained on" in error
