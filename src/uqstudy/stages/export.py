"""Writes the chosen model, with all that it needs, as one folder."""

import os
from collections.abc import Sequence

from uqstudy.config.reserved import BASE, BLEND
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.blending import blend_by_fold
from uqstudy.evaluation.out_of_fold import calibrate, fold_models, validation_of
from uqstudy.evaluation.results import Results
from uqstudy.files.storage import read_model, read_versioned
from uqstudy.models.blend import average
from uqstudy.models.predictor import Predictor
from uqstudy.networks.custom import Custom
from uqstudy.shipping.export import NOTHING_EXPORTED, Export
from uqstudy.shipping.flavor import FACTORY, save_mlflow_model
from uqstudy.study.layout import EXPORT, PREPARED, RESULTS, plan_of
from uqstudy.study.refit import refitted
from uqstudy.study.run_config import RunConfig
from uqstudy.study.trained import load_trained, planned_config


def main() -> None:
    results = read_model(RESULTS, Results)
    key = results.exported
    if key is None:
        message = f"No model was exported. {results.decision.reason} Or name export.method."
        EXPORT.mkdir(exist_ok=True)
        (EXPORT / NOTHING_EXPORTED).write_text(message + "\n", encoding="utf-8")
        print(f"Warning: {message}")
        return
    data, refit = Prepared.load(PREPARED), read_versioned(plan_of("export"))["refit"]
    data = data.for_refit() if refit else data

    def models_of(method: str) -> Sequence[Predictor]:
        return fold_models((refitted(method, data) if refit else load_trained(method)).models, data)

    if results.methods[key].kind == BLEND:
        by_fold: Sequence[Predictor] = blend_by_fold(
            results.blend, {part.method: models_of(part.method) for part in results.blend}
        )
    else:
        by_fold = models_of(key)
    model = average(by_fold[: results.candidates[key].models])
    calibrator = calibrate(model, validation_of(by_fold, data), data, results.settings)
    base = planned_config(BASE)
    if isinstance(base, RunConfig) and isinstance(base.network, Custom):
        os.environ[FACTORY] = base.network.factory  # MLflow loads the model to try its example
    save_mlflow_model(Export.of(key, model, calibrator, data), EXPORT)
    print(f"Exported {key} to {EXPORT}")
