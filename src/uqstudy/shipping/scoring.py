"""Scores a file or a folder in chunks, and watches for data unlike the training rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uqstudy.calibration.coverage import significant
from uqstudy.data.images.folders import images_under
from uqstudy.data.rows import Rows
from uqstudy.data.settings import ParseOptions
from uqstudy.data.splitting import Index
from uqstudy.data.status import ODDITIES, Status
from uqstudy.data.tables.formats import COMPRESSED, OTHER_FORMATS, WORKBOOKS
from uqstudy.data.tables.parquet import PARQUET, parquet_files
from uqstudy.data.tables.table import rows_named
from uqstudy.errors import UserError
from uqstudy.files.csv_writer import write_csv
from uqstudy.files.export_folder import check_outside_exports
from uqstudy.files.parquet_writer import write_parquet
from uqstudy.files.writing import check_not_an_input, check_overwritable, starts_like
from uqstudy.options import listing
from uqstudy.shipping.checks import unfamiliar_check
from uqstudy.shipping.export import NOTHING_MORE, Export, Request
from uqstudy.tasks.task import Columns

NOT_WRITTEN = (*WORKBOOKS, *COMPRESSED, *OTHER_FORMATS)


@dataclass
class _Written:
    """What is counted of the rows while their answers are written."""

    odd_cells: NDArray[np.float64]  # (columns, kinds of oddity)
    rows: int = 0
    accepted: int = 0
    unfamiliar: list[NDArray[np.bool_]] = field(default_factory=list)  # for each chunk's rows
    groups: list[Index] = field(default_factory=list)  # likewise
    skipped: list[int] = field(default_factory=list)  # the numbers of rows without an answer

    def add(self, chunk: Rows, columns: Columns) -> None:
        self.rows += len(chunk)
        self.accepted += int(columns["accepted"].sum())
        self.unfamiliar.append(columns["unfamiliar"])
        self.odd_cells += (chunk.status[:, :, None] == np.array(list(ODDITIES))).sum(0)
        if chunk.group is not None:
            self.groups.append(chunk.group)
        if chunk.skipped is not None:
            self.skipped += chunk.number[chunk.skipped].tolist()


def score_file(
    export: Export, source: Path, target: Path, given: ParseOptions, request: Request = NOTHING_MORE
) -> list[str]:
    """Writes the predictions, and returns a summary with any warnings."""
    _check_target(target, source)
    file = target.resolve()  # so that a link stays one
    reader = export.reader(given, request=request)
    written = _Written(np.zeros((len(export.metadata.inputs.roles), len(ODDITIES))))

    def answers() -> Iterator[Columns]:
        for chunk in reader.read(source):
            columns = export.columns(chunk, request)
            yield columns
            written.add(chunk, columns)

    escaped_cells = 0
    if target.suffix.lower() in PARQUET:
        write_parquet(file, answers())
    else:
        escaped_cells = write_csv(file, answers())
    unfamiliar = np.concatenate(written.unfamiliar)
    counts = f"{written.accepted:,} accepted, {unfamiliar.sum():,} unfamiliar"
    lines = [f"Wrote {written.rows:,} rows to {target}: {counts}."]
    lines += [f"Note: {note}" for note in [*reader.notes, *export.warnings]]
    unsupported = export.metadata.calibrator.unsupported(request.quantiles)
    lines += [f"Warning: {warning}" for warning in unsupported]
    if skipped := written.skipped:
        lines.append(
            f"Warning: rows that look like totals or units have no answer ({len(skipped):,}): "
            f"{rows_named(skipped)}."
        )
    if escaped_cells:
        lines.append(
            f"Note: {escaped_cells:,} cells got a leading apostrophe, so that a spreadsheet does "
            f"not run them. To keep them unchanged, write {target.with_suffix('.parquet')}."
        )
    groups = np.concatenate(written.groups) if written.groups else None
    check = unfamiliar_check(export, unfamiliar, groups)
    if check.matters and all(significant([check.p_value])):
        lines.append(f"Warning: {check.text} The guarantees may not hold for this data.")
    return [*lines, *_on_odd_cells(export, written)]


def _on_odd_cells(export: Export, written: _Written) -> Iterator[str]:
    """A note on rare categories, and a warning for each oddity that a column has far too often."""
    names = export.metadata.inputs.roles
    rare_cells = written.odd_cells[:, list(ODDITIES).index(Status.RARE_LEVEL)]
    by_name = zip(names, rare_cells, strict=True)
    if rare := [f"{count:,.0f} in '{name}'" for name, count in by_name if count]:
        yield f"Note: cells with a rare or unseen category: {listing(rare)}."
    usual_shares = export.metadata.profile.unusual_shares
    for name, counts, usual_share in zip(names, written.odd_cells, usual_shares, strict=True):
        for (status, (what, _)), count in zip(ODDITIES.items(), counts, strict=True):
            if not _far_above(count, written.rows, usual_share):
                continue
            is_empty = status == Status.EMPTY
            remedy = "where it comes from" if is_empty else "its spelling or its units"
            yield (
                f"Warning: {count / written.rows:.0%} of the rows have {what} in '{name}', against "
                f"at most {usual_share:.0%} in the study. Check {remedy}."
            )


def _check_target(target: Path, source: Path) -> None:
    """Raises if the output would mislead, or would replace or join something that is no output."""
    parts = parquet_files(source) if source.is_dir() else []
    check_not_an_input(target, [*images_under(source), *parts] if source.is_dir() else [source])
    check_outside_exports(target)
    suffix = target.suffix.lower()
    if parts and target.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{target} would become a part of the input {source}. Write it elsewhere.")
    if suffix in NOT_WRITTEN:
        raise UserError(
            f"{target} would mislead: the output is CSV or Parquet. End it in .csv or .parquet."
        )
    if suffix not in (".csv", *PARQUET):
        check_overwritable(target.parent, [target.name], _holds_predictions)


def _holds_predictions(file: Path) -> bool:
    return not file.stat().st_size or starts_like(
        file, r"[^\n]*(confidence,p_|mean,sd,|joint_lower,|,labels,aleatoric,)"
    )


def _far_above(count: float, rows: int, usual_share: float) -> bool:
    """Whether the count is over twice the expected one, by more than chance would explain."""
    expected = rows * max(usual_share, 0.005)
    return count > 2 * expected + 3 * math.sqrt(expected)
