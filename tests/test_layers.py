import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("api.fitting", "dvc mlflow pandas matplotlib sklearn"),
        ("study.planning", "dvc mlflow pandas matplotlib sklearn scipy transformers"),
        ("study.stages.check", "torch numpy pydantic"),
        ("study.stages.train", "mlflow pandas matplotlib sklearn scipy"),
        ("study.stages.evaluate", "mlflow matplotlib sklearn"),
        ("api.estimators", "dvc mlflow matplotlib"),
        ("report.monitor_page", "dvc mlflow"),
        ("study.stages.plot", "torch mlflow"),
        ("study.stages.track", "torch mlflow numpy"),
        ("study.tracking.store", "torch"),
    ],
)
def test_a_layer_imports_only_what_it_uses(module, unwanted):
    script = f"import sys, uqstudy.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(unwanted.split())
