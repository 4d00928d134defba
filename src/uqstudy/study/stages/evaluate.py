"""Calibrates and scores every method, and recommends one."""

from uqstudy.calibration.settings import Evaluation
from uqstudy.data.prepared import Prepared
from uqstudy.data.preparing import with_columns
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.predictions import write_predictions
from uqstudy.evaluation.results import Results
from uqstudy.evaluation.shipment import Shipment, with_refit
from uqstudy.files.cache import Cache
from uqstudy.files.csv_writer import write_csv
from uqstudy.files.storage import read_model, read_versioned, write_json, write_versioned
from uqstudy.options import AUTO, listed
from uqstudy.study.exporting import shipped
from uqstudy.study.layout import CACHE, PREDICTIONS, PREPARED, REPORTS, RESULTS, SHIPMENT, plan_of
from uqstudy.study.stored import load_trained, planned_data
from uqstudy.training.executor import Compute, choose_device


def main() -> None:
    plan, compute = read_versioned(plan_of("evaluate")), read_model(plan_of("compute"), Compute)
    settings, cache = Evaluation(**plan["evaluation"]), Cache(CACHE / "evaluate", plan["code"])
    data = with_columns(Prepared.load(PREPARED), settings.named_columns, planned_data())
    trained = {key: load_trained(key, lazily=True) for key in plan["methods"]}
    # A cluster's GPUs may all be on its other machines.
    device = choose_device(AUTO if compute.address and compute.device == "cuda" else compute.device)

    choices = {name: plan[name] for name in ("seed", "blend", "export")}
    results = compare(trained, data, settings, **choices, cache=cache, device=device)

    write_predictions(PREDICTIONS, results, trained, data, cache, device)
    shipment = Shipment.of(results) if results.exported else results.selection
    if plan["refit"] and isinstance(shipment, Shipment):
        results = with_refit(results, shipped(shipment, data, True, cache.code))
    _write_results(results)
    write_versioned(SHIPMENT, shipment.model_dump() | {"code": cache.code})
    evaluated = [key for key in results.methods if key in cache.computed]
    print(f"Evaluated {listed(evaluated) or 'nothing'}, of {len(results.methods)} methods.")


def _write_results(results: Results) -> None:
    write_versioned(RESULTS, results.model_dump())
    write_versioned(REPORTS / "decision.json", results.selection.model_dump())
    write_json(REPORTS / "metrics.json", {key: m.means for key, m in results.methods.items()})
    repeats = [
        {"method": key, "repeat": repeat, **metrics}
        for key, method in results.methods.items()
        for repeat, metrics in enumerate(method.repeats)
    ]
    names = ["method", "repeat", *results.metric_names]
    write_csv(
        REPORTS / "results.csv", [{name: [row.get(name) for row in repeats] for name in names}]
    )
