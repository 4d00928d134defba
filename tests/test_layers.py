import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("api.fitting", "dvc mlflow pandas matplotlib sklearn"),
        ("stages.check", "dvc mlflow pandas matplotlib sklearn transformers"),
        ("estimators", "dvc mlflow matplotlib"),
        ("monitoring.page", "dvc mlflow"),
        ("stages.plot", "torch mlflow"),
        ("stages.track", "torch"),
    ],
)
def test_a_layer_imports_only_what_it_uses(module, unwanted):
    script = f"import sys, uqstudy.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(unwanted.split())
