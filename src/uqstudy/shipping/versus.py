"""Scores an old and a new export on the same labelled rows."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import header_key
from uqstudy.errors import UserError
from uqstudy.options import TaskName, listing
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import MIN_LABELLED
from uqstudy.shipping.reading import where_labels_are
from uqstudy.shipping.tally import Scored, recall_and_precision
from uqstudy.tasks.intervals import Verdict, margin, verdict_on
from uqstudy.tasks.metrics import CALIBRATED, of_target
from uqstudy.tasks.several_numbers import JointAnswers
from uqstudy.tasks.statistics import Values, mean
from uqstudy.tasks.task import Answers, Columns

COMPARED = (
    *("nll", "crps", "rps", "deviance", "accuracy", "grade_error", "absolute_error"),
    *("coverage", "set_size", "interval_width"),
)


@dataclass(frozen=True)
class Change:
    """One metric of the old export and of the new."""

    old: float
    new: float
    margin: float  # half the 95% interval of new - old

    def verdict(self, negligible: float) -> Verdict:
        """The verdict on a loss or a cost. A negligible change never fails a gate."""
        gain = self.old - self.new
        small = negligible * abs(self.old)
        verdict = verdict_on(gain, self.margin, small)
        return "unresolved" if abs(gain) <= small and verdict != "equivalent" else verdict


@dataclass(frozen=True)
class Versus:
    """The comparison of two exports."""

    file: str
    rows: int
    methods: tuple[str, str]  # of the old and the new
    changes: dict[str, Change]  # by metric
    verdicts: dict[str, Verdict]  # by the metrics that decide: the loss, and any cost
    negligible: float
    positive: str | None  # the class that recall and precision are of
    promised: tuple[float, float]  # coverage, by the old and the new
    changed_rows: Columns  # those whose decision changes
    fixed: int  # of those, how many the new export gets right or nearer
    broken: int
    notes: list[str]

    @property
    def verdict(self) -> Verdict:
        """The overall verdict. No gain in one metric makes up for a clear loss in the other."""
        by_precedence: list[Verdict] = ["worse", "better", "unresolved", "equivalent"]
        return min(self.verdicts.values(), key=by_precedence.index)


def versus(old: Export, new: Export, source: Path, given: ParseOptions) -> Versus:
    """Compares two exports on a file. Rows that either of them trained on are left out."""
    _check_same_target(old, new)
    # The old export's costs are those that its owner has been paying.
    judge = new if _stated_costs(new) and not _stated_costs(old) else old
    notes: dict[str, None] = {}
    before, after = (_scored(export, judge, source, given, notes) for export in (old, new))
    _, in_old, in_new = np.intersect1d(before["row"], after["row"], return_indices=True)
    if len(in_old) < MIN_LABELLED:
        raise UserError(
            f"{source} has {len(in_old)} rows with {where_labels_are(old.metadata.inputs)} that "
            f"neither export trained on. A comparison needs {MIN_LABELLED}: add newer rows."
        )
    before = before.take(in_old)
    after = after.take(in_new)
    rows = _as_either_knows(before.rows, after.rows)
    changes = _changes(before, after, rows, judge)
    if old.task.name != new.task.name:  # one's NLL is of a density, and the other's of a count
        del changes["nll"]
    losses = old.task.terms.loss.removesuffix(CALIBRATED), "nll", "crps"
    loss = next(name for name in losses if name in changes)
    negligible = old.task.terms.negligible_change
    positive = judge.metadata.calibrator.positive
    changed, gain = _changed_decisions(before, after, old.task.name)
    columns = {"row": after["row"], **judge.task.target_columns(after["target"])}
    columns["old_decision"] = judge.task.named(before["decision"])
    columns["new_decision"] = judge.task.named(after["decision"])
    columns |= {name: cells for name, cells in after.rows.cells.items() if name not in columns}
    return Versus(
        file=source.name,
        rows=len(rows),
        methods=(old.metadata.method, new.metadata.method),
        changes=changes,
        verdicts={n: changes[n].verdict(negligible) for n in (loss, "cost") if n in changes},
        negligible=negligible,
        positive=None if positive is None else judge.task.named(np.array([positive]))[0],
        promised=(old.metadata.calibrator.coverage, new.metadata.calibrator.coverage),
        changed_rows={name: values[changed] for name, values in columns.items()},
        fixed=int((gain[changed] > 0).sum()),
        broken=int((gain[changed] < 0).sum()),
        notes=[*_differing_costs(old, new), *notes, *_group_notes(old, new)],
    )


def _check_same_target(old: Export, new: Export) -> None:
    def described(export: Export) -> str:
        kind = ", ".join(export.task.classes or [export.task.name])[:80]
        return f"{listing(map(repr, _targets(export)))} ({kind})"

    one, other = (
        (
            list(map(header_key, _targets(export))),
            sorted(export.task.classes or ()),
            export.task.name == "labels",
        )
        for export in (old, new)
    )
    if one != other:
        raise UserError(
            f"The old export predicts {described(old)}, and the new one {described(new)}. "
            "Compare two exports of the same target, or of the same targets in the same order."
        )


def _targets(export: Export) -> list[str]:
    return export.metadata.inputs.targets or [export.metadata.inputs.target]


def _compared(export: Export) -> list[str]:
    of_targets = ("crps", "coverage")
    return [*COMPARED, *(of_target(t, name) for t in export.task.targets for name in of_targets)]


def _in_units_of(judge: Export, answers: Answers[Any]) -> Answers[Any]:
    """The answers with the `judge`'s spreads, by which several numbers are weighed."""
    if not isinstance(answers, JointAnswers):
        return answers
    example: Any = judge.distribution(pd.DataFrame([judge.metadata.inputs.example()]))
    joint: Any = replace(answers.uncalibrated, spreads=example.spreads)
    return replace(answers, uncalibrated=joint)


def _scored(
    export: Export, judge: Export, source: Path, given: ParseOptions, notes: dict[str, None]
) -> Scored:
    """One export's scores for the file's labelled rows.

    Targets and decisions are in the `judge`'s codes, and are priced by its costs.
    """
    reader = export.reader(given, labelled=True)
    schema = export.metadata.inputs
    parts = []
    codes = np.array([(judge.task.classes or []).index(name) for name in export.task.classes or ()])
    timed = isinstance(schema, Schema) and schema.time_column
    for chunk in reader.read(source):
        for answers in map(
            partial(_in_units_of, judge), export.answers(chunk.take(chunk.labelled))
        ):
            rows = answers.rows
            scores = answers.scores()
            y = rows.y
            decided = answers.decision.numpy()
            if len(codes):
                y = codes[y]
                decided = codes[decided]
            outcomes: dict[str, Any] = {
                "row": rows.number if schema.roles else rows.cells.get("file", rows.number),
                "target": y,
                "decision": decided,
                "doubt": answers.predictive.sd
                if isinstance(answers, JointAnswers)
                else answers.doubt,
                "error": answers.errors,
                "cost": judge.metadata.calibrator.costs_of(y, decided),
            }
            if outcomes["cost"] is not None:
                outcomes["cost"] = outcomes["cost"].reshape(len(rows), -1).sum(1)
            identifiers = {n: rows.cells[n] for n in schema.identifiers if n in rows.cells}
            identified = replace(rows, cells=identifiers, time=rows.time if timed else None)
            parts.append(
                Scored.of(
                    identified, {name: scores.get(name) for name in _compared(judge)} | outcomes
                )
            )
    notes |= reader.notes
    return Scored.joined(parts) if parts else Scored(Rows.of(np.empty(0)), {"row": np.empty(0)})


def _as_either_knows(old: Rows, new: Rows) -> Rows:
    """The rows with the old export's groups, times and weights or, failing those, the new one's."""
    lacking = (name for name in ("group", "time", "weight") if getattr(old, name) is None)
    return replace(old, **{name: getattr(new, name) for name in lacking})


def _changes(before: Scored, after: Scored, rows: Rows, judge: Export) -> dict[str, Change]:
    def margin_of(differences: Values) -> float:
        """With both a time and groups, the wider of the two intervals."""
        margins = (margin(differences, units, rows.weight) for units in (rows.units, rows.group))
        return max(filter(None, margins), default=np.inf if differences.any() else 0.0)

    changes = {
        name: Change(
            mean(before[name], rows.weight),
            mean(after[name], rows.weight),
            margin_of(after[name] - before[name]),
        )
        for name in (*_compared(judge), "cost")
        if name in before.scores and name in after.scores
    }
    if (positive := judge.metadata.calibrator.positive) is None:
        return changes
    old, new = (
        recall_and_precision(side["target"] == positive, side["decision"] == positive, rows.weight)
        for side in (before, after)
    )
    for name in old:
        if name in new:
            differences = new[name].influence - old[name].influence
            changes[name] = Change(old[name].value, new[name].value, margin_of(differences))
    return changes


def _changed_decisions(
    before: Scored, after: Scored, task: TaskName
) -> tuple[NDArray[Any], Values]:
    """Which decisions change, and by how much each comes nearer to the truth."""
    old = before["decision"]
    new = after["decision"]
    y = after["target"]
    if y.ndim == 2:
        least = 0 if task == "labels" else before["doubt"]
        return (np.abs(new - old) > least).any(1), before["error"] - after["error"]
    if task == "classification":
        return old != new, (new == y) * 1.0 - (old == y)
    return np.abs(new - old) > before["doubt"], np.abs(old - y) - np.abs(new - y)


def _stated_costs(export: Export) -> Any:
    """An export's costs, whatever their spelling and the order of the classes."""
    rules = export.metadata.calibrator
    classes = export.task.classes or []
    if rules.costs is None:
        return rules.unit_costs
    pairs = ((true, decided) for true in range(len(classes)) for decided in range(len(classes)))
    return {
        (classes[true], classes[decided]): rules.costs[true][decided] for true, decided in pairs
    }


def _differing_costs(old: Export, new: Export) -> list[str]:
    if _stated_costs(old) == _stated_costs(new):
        return []
    written = [
        str(export.metadata.evaluation.costs or "none").replace("'", "") for export in (old, new)
    ]
    text = f"The exports' costs differ. The old one has {written[0]}, and the new one {written[1]}."
    if not _stated_costs(old):
        return [f"{text} Both are judged by the new costs."]
    return [
        f"{text} Both are judged by the old costs. If the change is meant, recalibrate the old "
        "export with the new --costs, and compare with that."
    ]


def _group_notes(old: Export, new: Export) -> list[str]:
    return [] if old.metadata.knows_group else new.group_notes
