"""Two process-wide settings that speed up training on a CPU.

Only uqstudy's own processes, the training stages and Ray workers, apply them. `uqstudy.fit` runs
in the caller's process and leaves them alone.

- glibc returns a large freed block to the system, so every step would fault its memory in again.
  Freeing one block of just under 32 MB raises that threshold for good (see `man mallopt`).
- torch multiplies matrices with MKL, which has half of oneDNN's rate on AMD processors with
  AVX-512. torch calls oneDNN only if it is allowed to round to bfloat16, so we allow that only
  where a probe shows that the results still have float32's precision.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

MMAP_THRESHOLD_BYTES = 31 * 2**20


@contextmanager
def tuned_for_training(large_products: bool) -> Iterator[None]:
    """Applies both settings. Small products lose more in oneDNN's set-up than they gain."""
    torch.empty(MMAP_THRESHOLD_BYTES, dtype=torch.uint8)  # allocated and freed at once
    amd = torch.cpu.get_capabilities().get("cpu_name", "").startswith("AMD")
    with _onednn() if large_products and amd and _keeps_precision() else nullcontext():
        yield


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
