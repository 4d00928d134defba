"""Writes the chosen model, with all that it needs, as one folder."""

import os

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.results import Results
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.networks.custom import Custom
from uqstudy.shipping.export import NOTHING_EXPORTED, Export
from uqstudy.shipping.flavor import FACTORY, save_mlflow_model
from uqstudy.study.layout import EXPORT, PREPARED, RESULTS, plan_of
from uqstudy.study.trained import load_trained, planned_config


def main() -> None:
    results = read_model(RESULTS, Results)
    key = results.decision.choose(read_versioned(plan_of("export"))["method"])
    if key is None:
        message = f"No model was exported. {results.decision.reason} Or name export.method."
        EXPORT.mkdir(exist_ok=True)
        (EXPORT / NOTHING_EXPORTED).write_text(message + "\n", encoding="utf-8")
        print(f"Warning: {message}")
        return
    model = load_trained(key, 1).models[0]
    calibrator = Calibrator(**results.methods[key].bounds.model_dump())
    network = planned_config(key).network
    if isinstance(network, Custom):  # MLflow loads the model to try its example
        os.environ[FACTORY] = network.factory
    save_mlflow_model(Export.of(key, model, calibrator, Prepared.load(PREPARED)), EXPORT)
    print(f"Exported {key} to {EXPORT}")
