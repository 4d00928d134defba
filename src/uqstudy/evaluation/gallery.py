"""Test images worth a look."""

import numpy as np

from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.findings import Exhibit
from uqstudy.evaluation.trial import CALIBRATED, Trial

SHOWN = 8


def gallery(trial: Trial, data: Prepared) -> dict[str, list[Exhibit]]:
    if not isinstance(data.schema, ImageSchema):
        return {}
    test, classes = data.parts["test"], data.schema.classes
    confidence, guess = (trial.scores[name + CALIBRATED] for name in ("confidence", "_prediction"))
    surest_first = np.argsort(-confidence, kind="stable")
    chosen = {
        "Most certain": surest_first,
        "Least certain": surest_first[::-1],
        "Confident mistakes": surest_first[(guess != test.y)[surest_first]],
    }
    return {
        title: [
            Exhibit(
                png=as_base64(test.x[row]),
                truth=classes[test.y[row]],
                prediction=classes[int(guess[row])],
                confidence=float(confidence[row]),
            )
            for row in rows[:SHOWN]
        ]
        for title, rows in chosen.items()
    }
