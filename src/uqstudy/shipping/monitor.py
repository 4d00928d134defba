"""Reads a new file, runs all checks, and decides which of them alert."""

from itertools import chain
from pathlib import Path

from uqstudy.data.settings import ParseOptions
from uqstudy.shipping.checks import (
    Sums,
    breakdowns,
    column_drift,
    label_checks,
    labelled_slice,
    unfamiliar_check,
)
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import MIN_LABELLED, MonitorFindings
from uqstudy.shipping.reading import where_labels_are

FALSE_ALARMS = 0.02  # the chance that any check of an unchanged file is significant


def monitor(export: Export, source: Path, given: ParseOptions) -> MonitorFindings:
    sums, metadata = Sums(export), export.metadata
    reader = export.reader(given, labelled=True)
    for answers in chain.from_iterable(map(export.answers, reader.read(source))):
        sums.add(answers)
    rows, labelled = int(sums.overall["rows"]), int(sums.labelled.get("counted", 0))
    drifts, enough = column_drift(sums), labelled > 0
    checks = [*(label_checks(sums) if enough else []), unfamiliar_check(sums)]
    checks += [check for _, check in drifts]
    level = FALSE_ALARMS / len(checks)  # Bonferroni's correction
    checks = [
        own.model_copy(update={"alert": own.matters and own.p_value < level}) for own in checks
    ]
    of_columns = checks[len(checks) - len(drifts) :]
    expected = float(sums.overall["expected"] / rows)
    return MonitorFindings(
        alert=any(check.alert for check in checks),
        alerts=[check.text for check in checks if check.alert],
        notes=[*reader.notes, *_notes(export, source, labelled)],
        file=source.name,
        method=metadata.method,
        task=export.task.name,
        rows=rows,
        unfamiliar_share=float(sums.overall["unfamiliar"] / rows),
        accepted_share=float(sums.overall["accepted"] / rows),
        expected_error=export.task.overall_error(expected),
        promised_coverage=metadata.calibrator.coverage,
        max_error=metadata.calibrator.max_error,
        test_nll=metadata.profile.test_nll,
        columns=[
            drift.model_copy(update={"alert": check.alert})
            for (drift, _), check in zip(drifts, of_columns, strict=True)
        ],
        labelled=labelled_slice("All", sums.labelled, sums) if enough else None,
        breakdowns=breakdowns(sums) if enough else [],
        checks=checks,
    )


def _notes(export: Export, source: Path, labelled: int) -> list[str]:
    notes, schema = [], export.metadata.inputs
    if labelled < MIN_LABELLED:
        where = where_labels_are(schema)
        notes.append(
            f"{source.name} has {labelled} rows with {where}. It takes at least {MIN_LABELLED} to "
            "say that the coverage and the error hold."
        )
    if schema.roles and not export.metadata.profile.histograms:
        notes.append(
            "This export has no histograms of its columns, so their drift was not checked. "
            "Recalibrate it first, which makes an export that has them."
        )
    return notes
