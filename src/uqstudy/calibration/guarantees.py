"""Split-conformal bounds (Vovk 2005, 2012), and thresholds that hold with 95% confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.settings import BY_CLASS, Evaluation
from uqstudy.data.rows import Rows, segments_of
from uqstudy.tasks.statistics import Values
from uqstudy.tasks.task import Answers, collected

NAMED = 10  # classes or segments in a note
Fitted = tuple[dict[str, Any], list[str]]  # fields of the `Calibrator`, and notes on them
RISK = 0.05  # that the certificate is wrong
CANDIDATES = 100


def bound(scores: Values, coverage: float) -> float:
    """Returns the ceil((n + 1) × coverage)th smallest of n scores, or infinity if n is too small.

    A new row's score is at most this bound with probability `coverage` or more.
    """
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def rows_for_a_bound(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 9))


def fit_bounds(answers: Sequence[Answers[Any]], settings: Evaluation, more_rows: str) -> Fitted:
    """`more_rows` is the advice on how to get more rows to calibrate on."""
    task, rows = answers[0].task, Rows.joined([own.rows for own in answers])
    scores = collected(answers, "nonconformity")
    coverage, needed = settings.coverage, rows_for_a_bound(settings.coverage)
    overall = bound(scores, coverage)
    if math.isinf(overall):
        reason = f"it takes {needed} calibration rows, and there are {len(rows)}. {more_rows}"
    elif overall > task.widest_bound:
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
    elif task.classes and settings.coverage_by == BY_CLASS:
        bounds = [bound(scores[rows.y == code], coverage) for code in range(len(task.classes))]
        small = [name for name, own in zip(task.classes, bounds, strict=True) if math.isinf(own)]
        note = (
            f"These classes have under {needed} rows to calibrate on, so they are in every "
            f"prediction set: {_named(small)}. {more_rows}."
        )
        fields = {"bound": overall, "class_bounds": [min(own, 1.0) for own in bounds]}
        return fields, [note] if small else []
    elif column := settings.segment_column:
        return _by_segment(scores, rows.cells[column], settings, task.widest_bound)
    else:
        return {"bound": overall}, []
    return {}, [
        f"There is no finite conformal bound at {100 * coverage:g}% coverage: {reason}. "
        "Sets and intervals are the model's own, with no guarantee."
    ]


def _by_segment(scores: Values, cells: NDArray[Any], settings: Evaluation, widest: float) -> Fitted:
    """A small or unseen segment gets the widest bound, or one that halves the overall misses."""
    segments, index = segments_of(cells)
    each = np.split(scores[index.argsort(kind="stable")], np.bincount(index).cumsum()[:-1])
    bounds = zip(segments, (bound(own, settings.coverage) for own in each), strict=True)
    found = {segment: min(own, widest) for segment, own in bounds if math.isfinite(own)}
    stricter = min(bound(scores, (1 + settings.coverage) / 2), float(scores.max()))
    cautious, column = min(max([stricter, *found.values()]), widest), settings.segment_column
    small = [segment for segment in segments if segment not in found]
    note = (
        f"These values of '{column}' have under {rows_for_a_bound(settings.coverage)} rows to "
        f"calibrate on: {_named(small)}. Like unseen values, they get a cautious bound and no "
        "guarantee."
    )
    fields = {"bound": cautious, "segment_bounds": found, "segment_column": column}
    return fields, [note] if small else []


def _named(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:NAMED]) + more


@dataclass(frozen=True)
class Outcomes:
    doubt: NDArray[np.float64]
    wrong: NDArray[np.bool_]

    def under(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """How many rows each threshold accepts, and how many of those are wrong."""
        accepted = np.searchsorted(np.sort(self.doubt), thresholds, side="right")
        return accepted, np.searchsorted(np.sort(self.doubt[self.wrong]), thresholds, side="right")


def certified_threshold(validation: Outcomes, calibration: Outcomes, rate: float) -> float | None:
    """The loosest threshold whose error rate is under `rate` with 95% confidence, if any.

    Validation rows fix the candidates and the one to start from. Calibration rows then test
    them from strict to loose and stop at the first failure, so the search costs no confidence
    (fixed-sequence testing; Angelopoulos et al. 2021, "Learn then Test").
    """
    candidates = _candidates(validation)
    accepted, wrong = validation.under(candidates)
    ratio = len(calibration.doubt) / len(validation.doubt)
    expected = binomial_p_values(accepted * ratio, (wrong + 0.5) * ratio, rate)
    candidates = candidates[len(expected) - 1 - expected[::-1].argmin() :]
    passed = int(np.cumprod(binomial_p_values(*calibration.under(candidates), rate) <= RISK).sum())
    return float(candidates[passed - 1]) if passed else None


def rows_needed(outcomes: Outcomes, rate: float) -> int | None:
    """Estimates the calibration rows needed to certify `rate`, at the error rates seen.

    Returns None if even the surest rows are wrong too often.
    """
    accepted, wrong = outcomes.under(_candidates(outcomes))
    needs = [
        _accepted_rows_needed(errors / rows, rate) * len(outcomes.doubt) / rows
        for rows, errors in zip(accepted, wrong, strict=True)
        if errors < rate * rows
    ]
    return math.ceil(min(needs)) if needs else None


def _accepted_rows_needed(seen: float, rate: float) -> int:
    rows = math.ceil(math.log(RISK) / math.log1p(-rate))  # the fewest, with no error at all
    while binomial_p_values(rows, seen * rows, rate) > RISK and rows < 1e12:
        rows = math.ceil(rows * 1.1)
    return rows


def _candidates(outcomes: Outcomes) -> NDArray[np.float64]:
    """Returns thresholds midway between scores, so that rounding moves no row across one."""
    values = np.unique(outcomes.doubt)
    between = np.append((values[:-1] + values[1:]) / 2, np.finfo(np.float64).max)
    levels = np.quantile(outcomes.doubt, np.linspace(0, 1, CANDIDATES + 1)[1:], method="lower")
    return np.unique(between[np.searchsorted(values, levels)])


def binomial_p_values(rows: Any, errors: Any, rate: float) -> Any:
    """The binomial chance of so few errors if their true rate were `rate`."""
    from scipy.special import betainc

    right = np.maximum(rows - errors, 0)
    return np.where(right > 0, betainc(np.maximum(right, 1e-9), errors + 1, 1 - rate), 1.0)


def recall_threshold(probabilities: NDArray[np.float64], recall: float) -> float | None:
    """Takes the class's probability in each of its own calibration rows. None if they are too few.

    A threshold at the (k + 1)th smallest misses k of the n rows. Its true recall is below `recall`
    only if Binomial(n, 1 - recall) came out at k or less, so k is the largest for which that has a
    chance of at most 5% (a distribution-free tolerance bound, Wilks 1941).
    """
    rows = len(probabilities)
    allowed = int((binomial_p_values(rows, np.arange(rows), 1 - recall) <= RISK).sum())
    # The margin keeps rounding from dropping rows that tie with the threshold.
    return float(np.sort(probabilities)[allowed - 1]) * (1 - 1e-5) if allowed else None


def rows_needed_for_recall(recall: float) -> int:
    return math.ceil(math.log(RISK) / math.log(recall))
