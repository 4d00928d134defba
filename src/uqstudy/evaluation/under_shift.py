"""One model's calibrated loss and coverage under each kind of shift."""

from collections.abc import Sequence

import numpy as np

from uqstudy.data.rows import Rows
from uqstudy.evaluation.queries import TEST
from uqstudy.evaluation.row_scores import SetScores
from uqstudy.evaluation.study_rows import StudyRows
from uqstudy.tasks.intervals import pseudo_values
from uqstudy.tasks.metrics import CALIBRATED, SHIFT_COVERAGE, SHIFT_LOSS, SPARSE
from uqstudy.tasks.statistics import Values, mean
from uqstudy.tasks.task import Scores

SPARSE_SHARE = 0.2  # of the test rows: those furthest from the training rows


def under_shift(sets: dict[str, SetScores], study: StudyRows) -> Scores:
    """By metric, a value for each independent unit of rows, whose mean is that metric."""
    queries = study.queries
    distances = study.distances[TEST]
    scores = {kind: sets[name].quality[CALIBRATED] for kind, name in queries.judged.items()}
    rows = {kind: queries.sets[name] for kind, name in queries.judged.items()}
    far = distances >= np.quantile(distances, 1 - SPARSE_SHARE)
    of_test = sets[TEST].quality[CALIBRATED]
    loss = study.task.terms.loss.removesuffix(CALIBRATED)
    scores[SPARSE] = {"loss": of_test[loss][far], "coverage": of_test["coverage"][far]}
    rows[SPARSE] = queries.sets[TEST].take(far)
    kinds = {"": queries.headlined} | {f"_{kind}": [kind] for kind in scores}
    return {
        metric + suffix: _by_unit([(scores[kind][score], rows[kind]) for kind in averaged])
        for metric, score in ((SHIFT_LOSS, "loss"), (SHIFT_COVERAGE, "coverage"))
        for suffix, averaged in kinds.items()
    }


def _by_unit(kinds: Sequence[tuple[Values, Rows]]) -> Values:
    """Values whose mean is the mean over several kinds. A row's copies are one unit."""
    means = [mean(values, rows.weight) for values, rows in kinds]
    deviations = np.concatenate([values - m for (values, _), m in zip(kinds, means, strict=True)])
    weights = np.concatenate([rows.weights / rows.weights.sum() for _, rows in kinds])
    numbers = np.concatenate([rows.unit_numbers for _, rows in kinds])
    units, cells = np.unique(numbers, return_inverse=True)
    return pseudo_values(deviations + np.mean(means), weights, cells, len(units))
