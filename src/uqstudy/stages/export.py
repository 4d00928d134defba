"""Writes the chosen model, with all that it needs, as one folder."""

import os

from uqstudy.calibration.policy import Policy
from uqstudy.core.networks.custom import Custom
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.findings import Findings
from uqstudy.shipping.export import NOTHING_EXPORTED, Export
from uqstudy.shipping.flavor import FACTORY, save_mlflow_model
from uqstudy.storage import read_model, read_versioned
from uqstudy.study.layout import EXPORT, FINDINGS, PREPARED, plan_of
from uqstudy.study.trained import load_trained, planned_recipe


def main() -> None:
    findings = read_model(FINDINGS, Findings)
    key = findings.decision.choose(read_versioned(plan_of("export"))["method"])
    if key is None:
        message = f"No model was exported. {findings.decision.reason} Or name export.method."
        EXPORT.mkdir(exist_ok=True)
        (EXPORT / NOTHING_EXPORTED).write_text(message + "\n", encoding="utf-8")
        print(f"Warning: {message}")
        return
    model = load_trained(key, 1).models[0]
    policy = Policy(**findings.methods[key].bounds.model_dump())
    network = planned_recipe(key).network
    if isinstance(network, Custom):  # MLflow loads the model to try its example
        os.environ[FACTORY] = network.factory
    save_mlflow_model(Export.of(key, model, policy, Prepared.load(PREPARED)), EXPORT)
    print(f"Exported {key} to {EXPORT}")
