"""Picks the test images that the report shows: the surest, the least sure, and sure mistakes."""

import numpy as np

from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult
from uqstudy.evaluation.results import GalleryImage

SHOWN = 8


def gallery(result: RepeatResult, data: Prepared) -> dict[str, list[GalleryImage]]:
    if not isinstance(data.schema, ImageSchema):
        return {}
    test, classes = data.parts["test"], data.schema.classes
    confidence, guess = (result.scores[name + CALIBRATED] for name in ("confidence", "_prediction"))
    surest_first = np.argsort(-confidence, kind="stable")
    chosen = {
        "Most certain": surest_first,
        "Least certain": surest_first[::-1],
        "Confident mistakes": surest_first[(guess != test.y)[surest_first]],
    }
    return {
        title: [
            GalleryImage(
                png=as_base64(test.x[row]),
                truth=classes[test.y[row]],
                prediction=classes[int(guess[row])],
                confidence=float(confidence[row]),
            )
            for row in rows[:SHOWN]
        ]
        for title, rows in chosen.items()
    }
