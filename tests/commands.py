"""Runs the commands that take an export and a file, in this process."""

import json

import pytest

from uqstudy.cli import main


def exit_code(*words):
    """The command's exit code, or its error message."""
    try:
        main(list(map(str, words)))
    except SystemExit as stop:
        return stop.code
    return 0


def saved(frame, folder, name="new.csv"):
    frame.to_csv(folder / name, index=False)
    return folder / name


def monitored(export, frame, folder, *options):
    """Returns what `monitor.json` holds, and checks that the exit code agrees."""
    code = exit_code("monitor", export, saved(frame, folder), "-o", folder / "checked", *options)
    found = json.loads((folder / "checked/monitor.json").read_text(), parse_constant=pytest.fail)
    assert code == 3 * found["alert"]
    return found


def alerting(found):
    """The checks that alert, by name."""
    return {check["name"]: check for check in found["checks"] if check["alert"]}
