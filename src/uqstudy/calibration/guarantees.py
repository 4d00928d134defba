"""Split-conformal bounds (Vovk 2005, 2012)."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.calibrator import ALL_ROWS, KNOWN_GROUPS, NEW_GROUPS, Calibrator
from uqstudy.calibration.labels import label_threshold
from uqstudy.calibration.settings import BY_CLASS, Evaluation
from uqstudy.data.rows import Rows
from uqstudy.data.slices import segments_of
from uqstudy.data.splitting import Index
from uqstudy.tasks.intervals import effective_rows, independent_units
from uqstudy.tasks.labels import LabelAnswers
from uqstudy.tasks.statistics import Values, Weights, of_rows
from uqstudy.tasks.task import Answers, Task, collected

ROUNDING = 1e-5  # added to a bound, so that a row that ties with it is covered in any batch
STEADY_ROWS = 100  # of a class, from which its calibration rows alone set its bound
LEAST_TIMES = 3  # times the rows that a bound takes
NAMED = 10  # classes or segments in a note
Fitted = tuple[dict[str, Any], list[str]]  # fields of the `Calibrator`, and notes on them


def bound(
    scores: Values,
    coverage: float,
    groups: Index | None = None,
    weights: Weights = None,
    max_evidence: float = math.inf,
) -> float:
    """Returns the ceil((n + 1) × coverage)th smallest of n scores, or infinity if n is too small.

    A new row's score is at most this bound with probability `coverage` or more. With groups or
    weights, the new row counts for as many rows as an independent one is worth, and all together
    are worth at most `max_evidence`.
    """
    if not can_bound(len(scores), coverage, groups, weights):
        return math.inf
    rows_per_unit = len(scores) / min(max_evidence, evidence(scores, coverage, groups, weights))
    order = scores.argsort()
    ranks = (
        np.arange(len(scores)) + 1
        if weights is None
        else (weights / weights.mean())[order].cumsum()
    )
    place = np.searchsorted(ranks, round((len(scores) + rows_per_unit) * coverage, 9))
    return float(scores[order[min(int(place), len(scores) - 1)]])


def can_bound(rows: int, coverage: float, groups: Index | None, weights: Weights) -> bool:
    """Whether they are enough for a finite bound. The rows of one group count as one."""
    units = rows if groups is None and weights is None else independent_units(groups, weights)
    return round(units) >= rows_for_a_bound(coverage)


def evidence(scores: Values, coverage: float, groups: Index | None, weights: Weights) -> float:
    """How many independent rows these scores are worth, for a bound."""
    return effective_rows((scores > np.quantile(scores, coverage)) * 1.0, groups, weights)


def evidence_in_time(rows: Rows, coverage: float) -> float:
    """The most independent rows that dated rows are worth.

    Errors at one time share their luck, so each time counts once. Very few would say nothing.
    """
    if rows.time is None:
        return math.inf
    return max(len(np.unique(rows.time)), LEAST_TIMES * rows_for_a_bound(coverage))


def rows_for_a_bound(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 9))


class Scored(NamedTuple):
    """Held-out rows with their conformal scores."""

    scores: Values
    rows: Rows

    @classmethod
    def of(cls, answers: Sequence[Answers[Any]]) -> "Scored":
        return cls(_scores(answers), Rows.joined([part.rows for part in answers]))

    def of_groups(self, new: bool) -> "Scored":
        is_chosen = self.rows.in_new_group == new
        return Scored(self.scores[is_chosen], self.rows.take(is_chosen))


def fit_bounds(
    answers: Sequence[Answers[Any]],
    spare: Sequence[Answers[Any]],
    settings: Evaluation,
    more_rows: str,
) -> Fitted:
    """Fits the conformal bounds.

    A class with few rows among the `answers` draws on the `spare` ones too.

    Known and new groups each get their own. `more_rows` is the advice on how to get more rows.
    """
    if isinstance(answers[0], LabelAnswers):
        return _label_bound(answers, settings, more_rows)
    scored = Scored.of(answers)
    start = answers[0].calibrator
    with_spare = Scored.of([*answers, *spare]) if spare else scored
    fit = partial(_bounds, answers[0].task, start.segment_salt, settings, more_rows)
    overall, notes = fit(scored, with_spare)
    if not overall or len(np.unique(scored.rows.in_new_group)) == 1:
        return overall, notes
    by_kind = {}
    notes = []
    evidence = dict(overall["evidence"])
    for kind in (NEW_GROUPS, KNOWN_GROUPS):
        fields, notes_of_kind = fit(
            *(part.of_groups(kind == NEW_GROUPS) for part in (scored, with_spare))
        )
        if not fields:
            notes_of_kind = [
                f"Too few rows have {kind} groups, so those get the bound of all rows."
            ]
        by_kind[kind] = fields or overall
        notes += [f"For {kind} groups: {note}" if fields else note for note in notes_of_kind]
        evidence[f"{kind} groups"] = by_kind[kind]["evidence"][ALL_ROWS]
    for_new_groups = Calibrator(
        coverage=start.coverage, segment_salt=start.segment_salt, **by_kind[NEW_GROUPS]
    )
    return by_kind[KNOWN_GROUPS] | {"for_new_groups": for_new_groups, "evidence": evidence}, notes


def _label_bound(answers: Sequence[Answers[Any]], settings: Evaluation, more_rows: str) -> Fitted:
    rows = Rows.joined([part.rows.without_inputs() for part in answers])
    threshold, units = label_threshold(collected(answers, "probs"), rows, settings.coverage)
    if threshold is None:
        needed = rows_for_a_bound(settings.coverage)
        reason = f"it takes {needed} calibration rows with a label, and there are {units:.0f}."
        return {}, [f"The sets of labels have no guarantee: {reason} {more_rows}."]
    return {"bound": 1 - threshold * (1 - ROUNDING), "evidence": {ALL_ROWS: units}}, []


def _bounds(
    task: Task,
    salt: int | None,
    settings: Evaluation,
    more_rows: str,
    scored: Scored,
    with_spare: Scored,
) -> Fitted:
    """Fits the bound of all rows, and those of any classes or segments.

    `with_spare` has the `scored` rows first, and then the spare ones.
    """
    scores, rows = scored
    coverage = settings.coverage
    max_evidence = evidence_in_time(rows, coverage)
    needed = rows_for_a_bound(coverage)
    overall = bound(scores, coverage, rows.group, rows.weight, max_evidence)
    units = "rows" if rows.group is None else "groups of rows"
    if overall > task.widest_bound:
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
        if math.isinf(overall):
            independent = independent_units(rows.group, rows.weights)
            reason = f"it takes {needed} calibration {units}, and there are {independent:.0f}. "
            reason += more_rows
        return {}, [
            f"There is no finite conformal bound at {100 * coverage:g}% coverage: {reason}. "
            "Sets and intervals are the model's own, with no guarantee."
        ]

    def with_margin(level: float) -> float:
        return min(level + ROUNDING * (1 if task.classes else 1 - level), task.widest_bound)

    def within(
        parts: Mapping[str, NDArray[Any]], labelled: Rows, values: Values
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Returns the bound of each part that has a finite one, and the evidence for each."""
        bounds = {}
        worth = {}
        for name, places in parts.items():
            groups = of_rows(labelled.group, places)
            weights = of_rows(labelled.weight, places)
            level = bound(values[places], coverage, groups, weights, max_evidence)
            if math.isfinite(level):
                bounds[name] = with_margin(level)
                worth[name] = evidence(values[places], coverage, groups, weights)
        return bounds, worth

    fields: dict[str, Any] = {"bound": with_margin(overall)}
    counts: dict[str, float] = {}
    notes = []
    if task.classes and settings.coverage_by == BY_CLASS:
        of_classes = (np.flatnonzero(rows.y == code) for code in range(len(task.classes)))
        sizes = [independent_units(of_rows(rows.group, n), rows.weights[n]) for n in of_classes]
        has_few = np.round(sizes) < STEADY_ROWS
        y = with_spare.rows.y
        is_used = (np.arange(len(y)) < len(rows)) | has_few[y]
        parts = {
            name: np.flatnonzero(is_used & (y == code)) for code, name in enumerate(task.classes)
        }
        bounds, counts = within(parts, with_spare.rows, with_spare.scores)
        fields["class_bounds"] = [bounds.get(name, 1.0) for name in task.classes]
        if unbounded := [name for name in task.classes if name not in bounds]:
            notes.append(
                f"These classes have under {needed} {units} to calibrate on, so they are in every "
                f"prediction set: {_named(unbounded)}. {more_rows}."
            )
    elif column := settings.segment_column:
        segments = segments_of(rows.cells[column], salt)
        bounds, counts = within({cut.key or "": cut.rows for cut in segments}, rows, scores)
        # A small or unseen segment gets the widest bound, or one that halves the overall misses.
        stricter = with_margin(
            min(bound(scores, (1 + coverage) / 2, rows.group, rows.weight), float(scores.max()))
        )
        fields = {
            "bound": max([stricter, *bounds.values()]),
            "segment_bounds": bounds,
            "segment_column": column,
        }
        if unbounded := [cut.label for cut in segments if cut.key not in bounds]:
            notes.append(
                f"These values of '{column}' have under {needed} {units} to calibrate on: "
                f"{_named(unbounded)}. Like unseen values, they get a cautious bound "
                "and no guarantee."
            )
    counts[ALL_ROWS] = evidence(scores, coverage, rows.group, rows.weight)
    return fields | {"evidence": counts}, notes


def _scores(answers: Sequence[Answers[Any]]) -> Values:
    """The rows' conformal scores. Rows that are equal get the highest of theirs.

    Each fold's model scores them a little differently. The model that ships gives them one score,
    and a bound in their midst could miss them all.
    """
    scores = collected(answers, "nonconformity")
    rows = Rows.joined([part.rows for part in answers])
    if len(answers) == 1 or rows.time is not None or answers[0].has_ties:
        return scores
    keys = [hash((x.tobytes(), y.tobytes())) for x, y in zip(rows.x, rows.y, strict=True)]
    index = np.unique(keys, return_inverse=True)[1]
    highest = np.zeros(len(keys))
    np.maximum.at(highest, index, scores)
    return highest[index]


def _named(names: list[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:NAMED]) + more
