"""Scores an old and a new export on the same labelled rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.tables.schema import Schema
from uqstudy.data.tables.table import header_key
from uqstudy.errors import UserError
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import MIN_LABELLED
from uqstudy.tasks.metrics import CALIBRATED
from uqstudy.tasks.statistics import margin, mean
from uqstudy.tasks.task import Columns, joined

COMPARED = (
    *("nll", "crps", "deviance", "accuracy", "absolute_error"),
    *("coverage", "set_size", "interval_width"),
)


@dataclass(frozen=True)
class Change:
    old: float
    new: float
    margin: float  # half the 95% interval of new - old


@dataclass(frozen=True)
class Versus:
    file: str
    rows: int
    loss: str  # the metric that decides
    changes: dict[str, Change]  # by metric
    promised: tuple[float, float]  # coverage, by the old and the new
    changed_rows: Columns  # those whose decision changes
    notes: list[str]

    @property
    def verdict(self) -> str:
        own = self.changes[self.loss]
        if abs(own.new - own.old) <= own.margin + 1e-6 * abs(own.old):
            return "tied"
        return "worse" if own.new > own.old else "better"


def versus(old: Export, new: Export, source: Path, given: ParseOptions) -> Versus:
    """Rows that either of them trained on are left out."""
    _check_same_target(old, new)
    notes: dict[str, None] = {}
    before, after = (_scored(export, source, given, notes) for export in (old, new))
    _, *shared = np.intersect1d(before["row"], after["row"], return_indices=True)
    before, after = (
        {name: values[rows] for name, values in own.items()}
        for own, rows in zip((before, after), shared, strict=True)
    )
    if (count := len(before["row"])) < MIN_LABELLED:
        raise UserError(
            f"{source} has {count} rows with a value in '{old.metadata.inputs.target}' that "
            f"neither export trained on. A comparison needs {MIN_LABELLED}: add newer rows."
        )
    units, weights = _units(after, new), after["_weight"]
    alike = old.task.name == new.task.name  # else one's NLL is of a density, and one's of a count
    changes = {
        name: Change(
            mean(before[name], weights),
            mean(after[name], weights),
            margin(after[name] - before[name], units, weights) or 0.0,
        )
        for name in COMPARED
        if name in before and name in after and (name != "nll" or alike)
    }
    if old.task.classes:
        changed = before["decision"] != after["decision"]
    else:
        changed = np.abs(after["decision"] - before["decision"]) > before["doubt"]
    columns = {name: after[name] for name in ("row", "target")}
    columns |= {"old_decision": before["decision"], "new_decision": after["decision"]}
    columns |= {
        n: after[f"cell {n}"]
        for n in new.metadata.inputs.identifiers
        if f"cell {n}" in after and n not in columns
    }
    loss = old.task.terms.loss.removesuffix(CALIBRATED) if "nll" in changes else "crps"

    return Versus(
        file=source.name,
        rows=count,
        loss=loss,
        changes=changes,
        promised=(old.metadata.calibrator.coverage, new.metadata.calibrator.coverage),
        changed_rows={name: values[changed] for name, values in columns.items()},
        notes=list(notes),
    )


def _check_same_target(old: Export, new: Export) -> None:
    def described(export: Export) -> str:
        kind = ", ".join(export.task.classes or [export.task.name])[:80]
        return f"'{export.metadata.inputs.target}' ({kind})"

    one, other = (
        (header_key(own.metadata.inputs.target), sorted(own.task.classes or ()))
        for own in (old, new)
    )
    if one != other:
        raise UserError(
            f"The old export predicts {described(old)}, and the new one {described(new)}. "
            "Compare two exports of the same target."
        )


def _scored(export: Export, source: Path, given: ParseOptions, notes: dict[str, None]) -> Columns:
    reader, task, parts = export.reader(given, labelled=True), export.task, []

    for chunk in reader.read(source):
        for answers in export.answers(chunk.take(chunk.labelled)):
            rows, scores = answers.rows, answers.scores()
            parts.append(
                {name: scores[name] for name in (*COMPARED, "_weight") if name in scores}
                | {f"cell {name}": cells for name, cells in rows.cells.items()}
                | ({} if rows.time is None else {"time": rows.time})
                | {
                    "row": rows.number
                    if export.metadata.inputs.roles
                    else rows.cells.get("file", rows.number),
                    "target": task.named(rows.y),
                    "decision": task.named(answers.decision.numpy()),
                    "doubt": answers.doubt.numpy(),
                }
            )
    notes |= reader.notes
    return joined(parts) if parts else {"row": np.empty(0)}


def _units(scored: Columns, export: Export) -> NDArray[Any] | None:
    """What is independent: periods if the export has a time, and else the rows of an identifier."""
    schema = export.metadata.inputs
    if isinstance(schema, Schema) and schema.time and "time" in scored:
        units = Rows.of(scored["time"], time=scored["time"]).units
    elif names := [name for name in schema.identifiers if f"cell {name}" in scored]:
        groups = (np.unique(scored[f"cell {n}"].astype(str), return_inverse=True)[1] for n in names)
        units = min(groups, key=np.max)
    else:
        return None
    return units if units is not None and units.any() else None
