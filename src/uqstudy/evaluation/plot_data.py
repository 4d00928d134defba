"""The numbers behind the figures, over all repeats of one method."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqstudy.evaluation import metrics
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult
from uqstudy.evaluation.results import Line, line
from uqstudy.evaluation.scores import rmse

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
ROWS_FOR_A_POINT = 5


def lines_of(repeat_results: Sequence[RepeatResult]) -> dict[str, Line]:
    lines = {
        "members": _mean([result.nll_by_members for result in repeat_results]),
        "risk": _risk(repeat_results),
    }
    for name in repeat_results[0].by_shift:
        lines[f"shift_{name}"] = _mean([result.by_shift[name] for result in repeat_results])
    for place, name in enumerate(("familiar", "unfamiliar")):
        scores = np.concatenate([result.unfamiliarity[place] for result in repeat_results])
        lines[name] = line(QUANTILES, np.quantile(scores, QUANTILES))
    for suffix in ("", CALIBRATED):
        lines |= {name + suffix: own for name, own in _calibration(repeat_results, suffix).items()}
    return lines


def _mean(repeats: Sequence[dict[Any, float]]) -> Line:
    return line(list(repeats[0]), np.mean([list(own.values()) for own in repeats], 0))


def _risk(repeat_results: Sequence[RepeatResult]) -> Line:
    risks = np.mean(
        [metrics.risks(t.scores["_doubt"], t.scores["_error"]) for t in repeat_results], 0
    )
    kept = np.unique(np.ceil(np.linspace(0.02, 1, 99) * len(risks)).astype(int))
    return line(kept / len(risks), risks[kept - 1])


def _calibration(repeat_results: Sequence[RepeatResult], suffix: str) -> dict[str, Line]:
    def pooled(name: str) -> Values:
        return np.concatenate([result.scores[name + suffix] for result in repeat_results])

    if "accuracy" in repeat_results[0].scores:
        confidence, accuracy, counts = metrics.reliability(pooled("confidence"), pooled("accuracy"))
        enough = counts >= min(ROWS_FOR_A_POINT * len(repeat_results), counts.max())
        return {"reliability": line(confidence[enough], accuracy[enough])}
    pit, sd, error = pooled("_pit"), pooled("_doubt"), pooled("_error")
    density, edges = np.histogram(pit.clip(0, 1), 10, (0, 1), density=True)
    levels = np.linspace(0, 1, 21)[1:-1]
    groups = np.array_split(sd.argsort(), min(8, len(sd)))
    return {
        "pit": line(edges[:-1], density),
        "coverage": line(levels, [(np.abs(2 * pit - 1) <= level).mean() for level in levels]),
        "spread": line([rmse(sd[g]) for g in groups], [rmse(error[g]) for g in groups]),
    }
