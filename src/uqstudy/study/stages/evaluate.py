"""Calibrates and scores every method, and recommends one."""

from uqstudy.evaluation.predictions import write_predictions
from uqstudy.evaluation.results import Results
from uqstudy.evaluation.shipment import Shipment, with_refit
from uqstudy.files.csv_writer import write_csv
from uqstudy.files.storage import write_json, write_versioned
from uqstudy.options import listed
from uqstudy.study.comparing import PlannedComparison
from uqstudy.study.exporting import shipped
from uqstudy.study.layout import PREDICTIONS, REPORTS, RESULTS, SHIPMENT
from uqstudy.study.stored import load_trained


def main() -> None:
    comparison = PlannedComparison()
    plan, data, cache = comparison.plan, comparison.data, comparison.cache
    trained = {key: load_trained(key, lazily=True) for key in plan["methods"]}
    results = comparison.of(trained, plan["blend"], plan["export"])
    write_predictions(PREDICTIONS, results, trained, data, cache, comparison.device)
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
    losses = {key: round(m.means["validation_loss"], 5) for key, m in results.methods.items()}
    write_json(REPORTS / "validation_loss.json", losses)
    repeats = [
        {"method": key, "repeat": repeat, **metrics}
        for key, method in results.methods.items()
        for repeat, metrics in enumerate(method.repeats)
    ]
    names = ["method", "repeat", *results.metric_names]
    write_csv(
        REPORTS / "results.csv", [{name: [row.get(name) for row in repeats] for name in names}]
    )
