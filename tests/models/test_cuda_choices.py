"""The choices made for a GPU, with torch's answers about the card replaced."""

from contextlib import nullcontext

import pytest
import torch

from uqstudy.runtime.hardware import CPU, deterministic, device_for_rows, mixed_precision

CUDA = torch.device("cuda")


def test_rows_stay_on_the_cpu_if_they_would_take_over_a_quarter_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (400, 1000))
    places = [device_for_rows(torch.zeros(size, dtype=torch.uint8), CUDA) for size in (100, 101)]
    assert places == [CUDA, CPU]


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_not_emulated(native, monkeypatch):
    def supported(including_emulation=True):
        return native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    monkeypatch.setattr(torch, "autocast", lambda device, dtype: dtype)
    assert (mixed_precision(CUDA) is torch.bfloat16) == native
    assert isinstance(mixed_precision(CPU), nullcontext)


def test_deterministic_algorithms_are_on_only_while_a_gpu_trains():
    for device in (CUDA, CPU):
        with deterministic(device):
            assert torch.are_deterministic_algorithms_enabled() == (device == CUDA)
        assert not torch.are_deterministic_algorithms_enabled()
