from contextlib import nullcontext

import pytest
import torch
from problems import classes
from torch import nn

import uqstudy
from uqstudy.core.threads import threads_if
from uqstudy.core.training import products


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def dense(outputs):
    return nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, outputs))


def test_one_row_takes_one_thread_and_many_rows_take_all():
    model = uqstudy.fit(dense, classes(), training={"epochs": 1})
    seen = []
    model.members.register_forward_pre_hook(lambda *_: seen.append(torch.get_num_threads()))
    x, _ = classes(500)
    one, many = model.predict(x[:1]).probs, model.predict(x).probs
    assert (seen[0], seen[-1], torch.get_num_threads()) == (1, 2, 2)
    torch.testing.assert_close(one, many[:1], atol=1e-6, rtol=0)


def test_the_users_count_of_threads_outlives_an_error():
    with pytest.raises(KeyboardInterrupt), threads_if(False):
        raise KeyboardInterrupt
    assert torch.get_num_threads() == 2


def test_an_intel_processor_keeps_the_default_library(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "Intel Xeon 2.60GHz"})
    with products.onednn_if(True):
        assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize("inner", [2, 20, 128, 700])
def test_large_products_keep_float32s_precision_and_the_users_setting(inner, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC"})
    generator = torch.Generator().manual_seed(inner)
    a, b = (torch.randn(5, 128, inner, generator=generator) for _ in range(2))
    with products.onednn_if(True):
        found = a @ b.mT
    torch.testing.assert_close(found.double(), a.double() @ b.mT.double(), atol=2e-4, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


def test_a_processor_that_rounds_to_bfloat16_is_noticed(monkeypatch):
    monkeypatch.setattr(products, "_onednn", lambda: torch.autocast("cpu", torch.bfloat16))
    assert not products._keeps_precision.__wrapped__()
    monkeypatch.setattr(products, "_onednn", nullcontext)
    assert products._keeps_precision.__wrapped__()
