"""Builds the model that ships from a finished study."""

from collections.abc import Sequence

from uqstudy.config.reserved import BLEND
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.blending import blend_by_fold
from uqstudy.evaluation.results import Results
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.models.blend import average
from uqstudy.models.predictor import Predictor
from uqstudy.shipping.export import Export
from uqstudy.study.layout import PREPARED
from uqstudy.study.refit import refitted
from uqstudy.study.source import planned_data, source_columns
from uqstudy.study.trained import load_trained


def build_export(results: Results, key: str, refit: bool) -> Export:
    """A refit keeps the blend's weights, and fits the calibration again for the new models."""
    settings = results.settings
    columns = source_columns(planned_data(), settings) if settings.group_column else None
    rows = StudyRows.of(Prepared.load(PREPARED), settings, columns, refit)

    def models_of(method: str) -> Sequence[Predictor]:
        trained = refitted(method, rows.data) if refit else load_trained(method)
        return rows.fold_models(trained.models)

    if results.methods[key].kind == BLEND:
        parts = {part.method: models_of(part.method) for part in results.blend}
        by_fold: Sequence[Predictor] = blend_by_fold(results.blend, parts)
    else:
        by_fold = models_of(key)
    model = average(by_fold[: results.candidates[key].models])
    calibrator = rows.calibrate(model, rows.validation(by_fold))
    test_nll = results.shipped.means.get("nll_calibrated") if results.shipped else None
    return rows.export(key, model, calibrator, results.study_warnings, test_nll)
