"""Lists all rows that evaluation asks a model about, for a model that must answer in advance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.prediction_curve import curve_inputs
from uqstudy.evaluation.shift import shift


def rows_to_predict(data: Prepared, seed: int, repeat: int) -> NDArray[np.float32]:
    import pandas as pd

    shifted = shift(data, seed)
    rows: list[Any] = [
        data.validation_for(repeat).x,
        data.parts["calibration"].x,
        data.parts["test"].x,
        *(x for levels in shifted.series.values() for x in levels.values()),
        shifted.shuffled,
        data.novel,
        curve_inputs(data),
        None
        if data.schema.encoder
        else data.schema.read_frame(pd.DataFrame([data.schema.example()])).x,
    ]
    return np.concatenate([np.asarray(x, np.float32) for x in rows if x is not None])
