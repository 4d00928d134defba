"""Writes the chosen model, with all that it needs, as one folder."""

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.results import Results
from uqstudy.files.export_folder import NOTHING_EXPORTED
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.networks.custom import Custom
from uqstudy.shipping.flavor import save_mlflow_model
from uqstudy.study.exporting import build_export
from uqstudy.study.layout import EXPORT, RESULTS, plan_of
from uqstudy.study.run_config import RunConfig
from uqstudy.study.shipment import Shipment
from uqstudy.study.trained import planned_config


def main() -> None:
    results = read_model(RESULTS, Results)
    key = results.exported
    if key is None:
        message = f"No model was exported. {results.decision.reason} Or name export.method."
        EXPORT.mkdir(exist_ok=True)
        (EXPORT / NOTHING_EXPORTED).write_text(message + "\n", encoding="utf-8")
        print(f"Warning: {message}")
        return
    export = build_export(Shipment.of(results, key), read_versioned(plan_of("export"))["refit"])
    base = planned_config(BASE)
    network = base.network if isinstance(base, RunConfig) else None
    save_mlflow_model(export, EXPORT, network.factory if isinstance(network, Custom) else None)
    print(f"Exported {key} to {EXPORT}")
