"""Which of torch's two libraries multiplies large matrices on a CPU.

MKL, the default, is the faster on Intel's processors, and has half of oneDNN's rate on AMD's with
AVX-512. torch calls oneDNN only if it may round to bfloat16, so we check that it does not.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch


def onednn_if(worthwhile: bool) -> AbstractContextManager[None]:
    """Never at the cost of precision. Small products lose more in its set-up than they gain."""
    amd = torch.cpu.get_capabilities().get("cpu_name", "").startswith("AMD")
    return _onednn() if worthwhile and amd and _keeps_precision() else nullcontext()


@cache
def _keeps_precision() -> bool:
    x = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    with _onednn():
        error = (x @ x - x.double() @ x.double()).abs().max()
    return bool(error < 1e-3)  # about 3e-5 in float32, and 0.2 in bfloat16


@contextmanager
def _onednn() -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before
