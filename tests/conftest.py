import os

import pytest
import torch

pytest.register_assert_rewrite("features")
# Tests run in parallel, and so do the programs that they start.
torch.set_num_threads(1)
os.environ.update(OMP_NUM_THREADS="1", DVC_NO_ANALYTICS="1", MLFLOW_DISABLE_TELEMETRY="true")
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "DVC_ROOT"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@torch.library.impl("aten::_fused_adamw_.tensor_lr", "Meta")
def _step_without_values(*arguments, **options):
    """torch has this kernel for CPUs and CUDA, and not for the `meta` device that tests use."""


def pytest_collection_modifyitems(items):
    """The slow files start first, so that none of them runs on alone at the end."""
    items.sort(key=lambda item: item.path.parent.name != "study")
