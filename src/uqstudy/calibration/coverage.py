"""The one rule on whether coverage is too low, for a study's report as for `uqstudy monitor`."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.calibrator import ALL_ROWS, KNOWN_GROUPS, NEW_GROUPS, Calibrator
from uqstudy.calibration.settings import Evaluation
from uqstudy.data.rows import Rows
from uqstudy.data.slices import Cut, periods_of, slices_of
from uqstudy.data.tables.schema import Schema
from uqstudy.options import Options
from uqstudy.tasks.intervals import Estimate, excess_p_value, share_of
from uqstudy.tasks.statistics import of_rows

FALSE_ALARMS = 0.02  # the chance that any of a set of checks is significant when all is well
ABOVE_ZERO = "above 0"
# A segment is one value of the column that `coverage_by` names, and has a bound of its own. A slice
# is a value or a range of any named column. An amount is all rows with a target above 0.
Kind = Literal["all", "class", "segment", "slice", "period", "amount", "groups"]


class Coverage(Options):
    """How often the sets or intervals held the target, in one part of the labelled rows."""

    kind: Kind
    column: str
    label: str
    rows: int
    share: Estimate
    p_value: float  # of so many misses, if the promise held there
    promised: bool  # whether the calibrator guarantees it for these rows alone
    too_low: bool = False  # clearly, among all the parts that were checked

    @property
    def where(self) -> str:
        """The words that follow "coverage" in a sentence, to say which rows these are."""
        if self.kind == "all":
            return ""
        if self.kind in ("amount", "groups"):
            return f" where '{self.column}' is {self.label}"
        return f" where '{self.column}' is '{self.label}'"


Parts = list[tuple[Coverage, NDArray[np.intp]]]  # each with the positions of its rows


def significant(p_values: Sequence[float]) -> list[bool]:
    """Which of these checks chance does not explain, by Bonferroni's correction."""
    return [p_value < FALSE_ALARMS / len(p_values) for p_value in p_values]


def coverage_by_part(
    covered: NDArray[Any],
    rows: Rows,
    schema: Any,
    settings: Evaluation,
    calibrator: Calibrator,
    dated: bool,
) -> Parts:
    """Checks all rows together, and then each part.

    `schema` is the export's, and `dated` says whether `rows.time` holds dates.
    """
    checks = []
    for kind, column, cut, key in _parts(rows, schema, settings, calibrator, dated):
        hits = covered[cut.rows] * 1.0  # or the share of a row's labels
        groups = of_rows(rows.group, cut.rows)
        weights = of_rows(rows.weight, cut.rows)
        calibration_rows = calibrator.evidence.get(key or ALL_ROWS)
        coverage = Coverage(
            kind=kind,
            column=column,
            label=cut.label,
            rows=len(hits),
            share=share_of(hits, groups, weights),
            p_value=excess_p_value(
                1 - hits, 1 - calibrator.coverage, groups, weights, calibration_rows
            ),
            promised=key is not None,
        )
        checks.append((coverage, cut.rows))
    # All rows together are the promise itself, so that check is not weakened by the others.
    p_values = [coverage.p_value for coverage, _ in checks]
    verdicts = significant(p_values[:1]) + significant(p_values[1:])
    return [
        (coverage.model_copy(update={"too_low": verdict}), positions)
        for (coverage, positions), verdict in zip(checks, verdicts, strict=True)
    ]


def _parts(
    rows: Rows, schema: Any, settings: Evaluation, calibrator: Calibrator, dated: bool
) -> Iterator[tuple[Kind, str, Cut, str | None]]:
    """Yields each part's kind, column and rows, and the key of its own guarantee if it has one."""
    yield "all", "", Cut("All", np.arange(len(rows))), ALL_ROWS
    for code in np.unique(rows.y) if schema.classes else ():
        cut = Cut(schema.classes[code], np.flatnonzero(rows.y == code))
        yield "class", schema.target, cut, cut.label if calibrator.class_bounds else None
    has_zeros = (schema.task == "count" or calibrator.zeros) and not schema.targets
    if has_zeros and rows.y.min() == 0 < rows.y.max():
        yield "amount", schema.target, Cut(ABOVE_ZERO, np.flatnonzero(rows.y > 0)), None
    if not isinstance(schema, Schema):
        return
    for label in (KNOWN_GROUPS, NEW_GROUPS) if schema.group_column else ():
        if len(positions := np.flatnonzero(rows.in_new_group == (label == NEW_GROUPS))):
            yield "groups", schema.group or "", Cut(label, positions), f"{label} groups"
    if (column := calibrator.segment_column) and column in rows.cells:
        for key, cut in calibrator.guaranteed_segments(rows.cells[column]):
            yield "segment", column, cut, key
    for column in (name for name in settings.named_columns if name in rows.cells):
        for cut in slices_of(column, rows.cells[column], schema):
            yield "slice", column, cut, None
    if rows.time is not None:
        for cut in periods_of(rows.time, dated):
            yield "period", schema.ordered_by or "", cut, None
