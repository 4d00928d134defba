"""Calibrates and scores every method, and recommends one."""

from uqstudy.calibration.settings import Evaluation
from uqstudy.compute.settings import Compute
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.comparison import Comparison
from uqstudy.evaluation.predictions import write_predictions
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.files.csv_writer import write_csv
from uqstudy.files.fingerprint import file_fingerprint
from uqstudy.files.storage import read_model, read_versioned, write_json, write_versioned
from uqstudy.study.layout import (
    CHECKPOINTS,
    MODELS,
    PREDICTIONS,
    PREPARED,
    REPORTS,
    RESULTS,
    plan_of,
)
from uqstudy.study.source import planned_data, source_columns
from uqstudy.study.trained import load_trained


def main() -> None:
    plan = read_versioned(plan_of("evaluate"))
    trained = {key: load_trained(key) for key in plan["methods"]}
    data, compute = Prepared.load(PREPARED), read_model(plan_of("compute"), Compute)
    work = [plan, data.digest, file_fingerprint(MODELS)]
    checkpoints = Checkpoints.keyed(CHECKPOINTS / "evaluate", work, compute.checkpoint_seconds)
    settings = Evaluation(**plan["evaluation"])
    source = planned_data()
    columns = source_columns(source, settings)
    rows = StudyRows.of(data, settings, columns)
    comparison = Comparison(trained, rows, plan["seed"], plan["blend"], checkpoints)
    results = comparison.results(plan["export"], columns, source.time)
    write_predictions(PREDICTIONS, comparison.methods, rows)
    write_versioned(RESULTS, results.model_dump())
    write_versioned(REPORTS / "decision.json", results.decision.model_dump())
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
