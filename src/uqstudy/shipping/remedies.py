"""Says what to do about each of the monitor's alerts, with a command that does it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from uqstudy.files.hashes import file_hash
from uqstudy.shipping.export import Export
from uqstudy.shipping.findings import Check, MonitorFindings
from uqstudy.shipping.reasons import MAX_COLUMNS
from uqstudy.shipping.recalibration import MIN_ROWS


@dataclass(frozen=True)
class Invocation:
    """How the monitor was called. The paths are absolute, so that a command runs from anywhere."""

    export: Path
    source: Path
    output: Path
    reading: Sequence[str]  # the flags that say how to read the source
    network: Sequence[str]  # the flag that names a custom network, if any

    def of_export(self, verb: str, output: str, *flags: str) -> str:
        words = verb, self.export, self.source, "-o", self.output / output, *flags
        return _command(*words, *self.reading, *self.network)


def with_remedies(found: MonitorFindings, export: Export, call: Invocation) -> MonitorFindings:
    """Also records which export was checked, and when."""
    checks = []
    for check in found.checks:
        remedy, command = _remedy(check, found, export, call) if check.alert else ("", "")
        checks.append(check.model_copy(update={"remedy": remedy, "command": command}))
    origin = {
        "export": str(call.export),
        "export_hash": file_hash(call.export / "data"),
        "checked_at": datetime.now().astimezone().isoformat(" ", "minutes"),
    }
    return found.model_copy(update={"checks": checks, **origin})


def _remedy(
    check: Check, found: MonitorFindings, export: Export, call: Invocation
) -> tuple[str, str]:
    schema, scored = export.metadata.inputs, call.of_export("predict", "scored.csv")
    if check.name.startswith("drift of "):
        return (
            f"Check the source, units and spelling of '{check.name.removeprefix('drift of ')}'. If "
            "the change is real, the model may still hold, which only labels can show. This writes "
            "each row's odd cells under warnings:",
            scored,
        )
    if check.name == "unfamiliar rows":
        explained = call.of_export("predict", "explained.csv", "--explain", "3")
        if 0 < len(schema.roles) <= MAX_COLUMNS:
            return "Find out what is new. This names those rows' odd cells:", explained
        return "Find out what is new. This marks those rows as unfamiliar:", scored
    if (found.labelled.rows if found.labelled else 0) < MIN_ROWS:
        return f"Label at least {MIN_ROWS} rows, and check again:", call.of_export(
            "monitor", "again"
        )
    if check.name == "accuracy" and export.metadata.takes_arrays:
        return "Only training restores the accuracy. Train the module again, and calibrate it.", ""
    if check.name == "accuracy":
        target = [f"--target={schema.target}", "--task=classification"] if schema.roles else []
        flags = [*target, *(["--encoder", "auto"] if schema.encoder else []), *call.reading]
        return (
            "Only training restores the accuracy. This starts a study on these rows, to which you "
            "may add the earlier ones:",
            _command("init", call.output / "study", "--data", call.source, *flags),
        )
    return (
        f"Restore the promised {check.name} from these labels. This writes a new export:",
        call.of_export("recalibrate", "recalibrated"),
    )


def _command(*words: object) -> str:
    return shlex.join(["uqstudy", *map(str, words)])
