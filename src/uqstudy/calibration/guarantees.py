"""Split-conformal bounds (Vovk 2005, 2012)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
    bounds_of = partial(_Bounds, answers[0].task, start.segment_salt, settings, more_rows)
    overall, notes = bounds_of(scored, with_spare).fit()
    if not overall or len(np.unique(scored.rows.in_new_group)) == 1:
        return overall, notes
    by_kind = {}
    notes = []
    evidence = dict(overall["evidence"])
    for kind in (NEW_GROUPS, KNOWN_GROUPS):
        new = kind == NEW_GROUPS
        fields, notes_of_kind = bounds_of(scored.of_groups(new), with_spare.of_groups(new)).fit()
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


@dataclass(frozen=True)
class _Bounds:
    """The bounds that some scored rows give: for all rows, and for any classes or segments."""

    task: Task
    salt: int | None  # of the segments' hashes
    settings: Evaluation
    more_rows: str
    scored: Scored
    with_spare: Scored  # the `scored` rows first, and then the spare ones

    def fit(self) -> Fitted:
        scores, rows = self.scored
        coverage = self.settings.coverage
        overall = bound(scores, coverage, rows.group, rows.weight, self._max_evidence)
        if overall > self.task.widest_bound:
            return {}, [self._why_unbounded(overall)]
        fields: dict[str, Any] = {"bound": self._with_margin(overall), "evidence": {}}
        part_fields: dict[str, Any] = {}
        notes: list[str] = []
        if self.task.classes and self.settings.coverage_by == BY_CLASS:
            part_fields, notes = self._of_classes(self.task.classes)
        elif column := self.settings.segment_column:
            part_fields, notes = self._of_segments(column)
        fields |= part_fields
        fields["evidence"][ALL_ROWS] = evidence(scores, coverage, rows.group, rows.weight)
        return fields, notes

    def _of_classes(self, classes: list[str]) -> Fitted:
        rows = self.scored.rows
        of_classes = (np.flatnonzero(rows.y == code) for code in range(len(classes)))
        sizes = [independent_units(of_rows(rows.group, n), rows.weights[n]) for n in of_classes]
        has_few = np.round(sizes) < STEADY_ROWS
        y = self.with_spare.rows.y
        is_used = (np.arange(len(y)) < len(rows)) | has_few[y]
        parts = {name: np.flatnonzero(is_used & (y == code)) for code, name in enumerate(classes)}
        bounds, worth = self._within(parts, self.with_spare)
        notes = []
        if unbounded := [name for name in classes if name not in bounds]:
            notes.append(
                f"These classes have under {self._needed} {self._units} to calibrate on, so they "
                f"are in every prediction set: {_named(unbounded)}. {self.more_rows}."
            )
        class_bounds = [bounds.get(name, 1.0) for name in classes]
        return {"class_bounds": class_bounds, "evidence": worth}, notes

    def _of_segments(self, column: str) -> Fitted:
        scores, rows = self.scored
        segments = segments_of(rows.cells[column], self.salt)
        bounds, worth = self._within({cut.key or "": cut.rows for cut in segments}, self.scored)
        # A small or unseen segment gets the widest bound, or one that halves the overall misses.
        stricter = bound(scores, (1 + self.settings.coverage) / 2, rows.group, rows.weight)
        cautious = self._with_margin(min(stricter, float(scores.max())))
        notes = []
        if unbounded := [cut.label for cut in segments if cut.key not in bounds]:
            notes.append(
                f"These values of '{column}' have under {self._needed} {self._units} to calibrate "
                f"on: {_named(unbounded)}. Like unseen values, they get a cautious bound "
                "and no guarantee."
            )
        return {
            "bound": max([cautious, *bounds.values()]),
            "segment_bounds": bounds,
            "segment_column": column,
            "evidence": worth,
        }, notes

    def _within(
        self, parts: Mapping[str, NDArray[Any]], scored: Scored
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Returns the bound of each part that has a finite one, and the evidence for each."""
        coverage = self.settings.coverage
        bounds = {}
        worth = {}
        for name, places in parts.items():
            scores = scored.scores[places]
            groups = of_rows(scored.rows.group, places)
            weights = of_rows(scored.rows.weight, places)
            level = bound(scores, coverage, groups, weights, self._max_evidence)
            if math.isfinite(level):
                bounds[name] = self._with_margin(level)
                worth[name] = evidence(scores, coverage, groups, weights)
        return bounds, worth

    def _with_margin(self, level: float) -> float:
        margin = ROUNDING * (1 if self.task.classes else 1 - level)
        return min(level + margin, self.task.widest_bound)

    def _why_unbounded(self, overall: float) -> str:
        rows = self.scored.rows
        reason = "too many targets lie far outside the predicted distribution. Try output mixture"
        if math.isinf(overall):
            independent = independent_units(rows.group, rows.weights)
            reason = (
                f"it takes {self._needed} calibration {self._units}, and there are "
                f"{independent:.0f}. {self.more_rows}"
            )
        return (
            f"There is no finite conformal bound at {100 * self.settings.coverage:g}% coverage: "
            f"{reason}. Sets and intervals are the model's own, with no guarantee."
        )

    @cached_property
    def _max_evidence(self) -> float:
        return evidence_in_time(self.scored.rows, self.settings.coverage)

    @property
    def _needed(self) -> int:
        return rows_for_a_bound(self.settings.coverage)

    @property
    def _units(self) -> str:
        return "rows" if self.scored.rows.group is None else "groups of rows"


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
