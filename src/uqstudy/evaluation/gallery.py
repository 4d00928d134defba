"""Picks test images or texts for the report: the surest, the least sure, and sure mistakes."""

import numpy as np

from uqstudy.data.images.schema import ImageSchema, as_base64
from uqstudy.data.prepared import Prepared
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult
from uqstudy.evaluation.results import GalleryRow

SHOWN = 8


def gallery(result: RepeatResult, data: Prepared) -> dict[str, list[GalleryRow]]:
    test, classes, originals = data.parts["test"], data.schema.classes, data.originals
    if not classes or not (originals or isinstance(data.schema, ImageSchema)):
        return {}
    confidence, guess = (result.scores[name + CALIBRATED] for name in ("confidence", "_prediction"))
    surest_first = np.argsort(-confidence, kind="stable")
    if originals:
        surest_first = surest_first[np.isin(surest_first, list(map(int, originals.shown)))]
    chosen = {
        "Most certain": surest_first,
        "Least certain": surest_first[::-1],
        "Confident mistakes": surest_first[(guess != test.y)[surest_first]],
    }
    return {
        title: [
            GalleryRow(
                content=originals.shown[str(row)] if originals else as_base64(test.x[row]),
                truth=classes[test.y[row]],
                prediction=classes[int(guess[row])],
                confidence=float(confidence[row]),
            )
            for row in rows[:SHOWN]
        ]
        for title, rows in chosen.items()
    }
