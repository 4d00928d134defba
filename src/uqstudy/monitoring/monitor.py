"""Reads a new file, runs all checks, and decides which of them alert."""

import math
from pathlib import Path

from uqstudy.data.settings import ParseOptions
from uqstudy.monitoring.drift import column_drift
from uqstudy.monitoring.findings import MonitorFindings
from uqstudy.monitoring.promises import breakdowns, label_checks, labelled_slice, unfamiliar_check
from uqstudy.monitoring.totals import Totals
from uqstudy.shipping.export import Export
from uqstudy.shipping.new_data import read_new

FALSE_ALARMS = 0.02  # the chance that any check of an unchanged file is significant
MIN_LABELLED = 30


def monitor(export: Export, source: Path, given: ParseOptions) -> MonitorFindings:
    totals, metadata = Totals(export), export.metadata
    for chunk in read_new(export, source, given, labels=True):
        totals.add(chunk)
    rows, labelled = int(totals.overall["rows"]), int(totals.labelled.get("rows", 0))
    drifts, enough = column_drift(totals), labelled >= MIN_LABELLED
    checks = [*(label_checks(totals) if enough else []), unfamiliar_check(totals)]
    checks += [check for _, check in drifts]
    level = FALSE_ALARMS / len(checks)  # Bonferroni's correction
    checks = [
        own.model_copy(update={"alert": own.matters and own.p_value < level}) for own in checks
    ]
    of_columns = checks[len(checks) - len(drifts) :]
    expected = float(totals.overall["expected"] / rows)
    return MonitorFindings(
        alert=any(check.alert for check in checks),
        alerts=[check.text for check in checks if check.alert],
        notes=_notes(export, source, labelled),
        file=source.name,
        method=metadata.method,
        task="classification" if metadata.inputs.classes else "regression",
        rows=rows,
        unfamiliar_share=float(totals.overall["unfamiliar"] / rows),
        accepted_share=float(totals.overall["accepted"] / rows),
        expected_error=expected if metadata.inputs.classes else math.sqrt(expected),
        promised_coverage=metadata.calibrator.coverage,
        max_error=metadata.calibrator.max_error,
        test_nll=metadata.profile.test_nll if metadata.profile else None,
        columns=[
            drift.model_copy(update={"alert": check.alert})
            for (drift, _), check in zip(drifts, of_columns, strict=True)
        ],
        labelled=labelled_slice("All", totals.labelled, totals) if enough else None,
        breakdowns=breakdowns(totals) if enough else [],
        checks=checks,
    )


def _notes(export: Export, source: Path, labelled: int) -> list[str]:
    notes, schema = [], export.metadata.inputs
    if labelled < MIN_LABELLED:
        where = f"a value in '{schema.target}'" if schema.roles else "a folder named after a class"
        notes.append(
            f"{source.name} has {labelled} rows with {where}. Checking the coverage and the error "
            f"takes at least {MIN_LABELLED}, so only the inputs were checked."
        )
    if export.metadata.profile is None:
        notes.append(
            "This export stored no histograms, so only each column's mean and its unseen or empty "
            "cells were checked. `uqstudy recalibrate` makes an export that has them."
        )
    return notes
