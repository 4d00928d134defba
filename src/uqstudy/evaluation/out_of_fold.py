"""Predictions for rows that a model was not trained on, and the calibration fitted on them.

With folds, each fold's rows are predicted by the repeat that validated on that fold. Without
folds, the first repeat predicts the validation rows. Test rows take no part in any of this.
"""

from collections.abc import Sequence

import torch

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.fitting import fit_calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.calibration.temperature import HeldOut
from uqstudy.calibration.validation import Validation
from uqstudy.data.prepared import Part, Prepared
from uqstudy.models.blend import Blend
from uqstudy.models.predictor import Predictor

MAX_OUT_OF_FOLD_ROWS = 20_000  # more would cost time and change no choice
FAMILIAR_ROWS = 2000


def fold_models(models: Sequence[Predictor], data: Prepared) -> Sequence[Predictor]:
    """Returns one repeat for each fold that has one. Without folds, that is the first repeat."""
    return models[: data.folds or 1]


def validation_of(models: Sequence[Predictor], data: Prepared) -> Validation:
    """Takes the result of `fold_models`."""
    parts = [data.validation_for(fold) for fold in range(len(models))]
    if data.folds:
        parts = [part.sample(MAX_OUT_OF_FOLD_ROWS // len(parts)) for part in parts]
    return Validation(list(map(predict_part, models, parts)), out_of_fold=bool(data.folds))


def calibrate(
    model: Predictor, validation: Validation, data: Prepared, settings: Evaluation
) -> Calibrator:
    """Calibrates one fold's model, or the average of them all."""
    if len(data.parts["calibration"].y):
        return fit_calibrator(validation, predict_part(model, data.parts["calibration"]), settings)
    familiar = None
    if data.folds and isinstance(model, Blend):
        # An average's members disagree more than one fold's do, and no row is new to all of them.
        familiar = model.predict(data.parts["train"].sample(FAMILIAR_ROWS).x)
    return fit_calibrator(validation, None, settings, familiar)


def predict_part(model: Predictor, part: Part) -> HeldOut:
    return model.predict(torch.from_numpy(part.x)), torch.from_numpy(part.y)
