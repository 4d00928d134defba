"""`uqstudy upgrade`: brings a study's own files up to date, and keeps the user's edits to them."""

from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from uqstudy.errors import UserError
from uqstudy.files.writing import check_writable, write_together
from uqstudy.options import BASE
from uqstudy.study.folder import ADDED_LINES, SCRIPTS, TEMPLATE, script, with_lines
from uqstudy.study.layout import (
    BASE_TRAINED,
    IMPORTANCE,
    MODELS,
    PARAMS,
    PREDICTIONS,
    RESULTS,
    SHIPMENT,
    STAGES,
    SUSPECTS,
    TUNED,
    TUNING,
    VERDICTS,
)
from uqstudy.study.settings import PARAMS_VERSION, read_settings
from uqstudy.study.yaml_text import commented, dumped, round_trip


class Edit(NamedTuple):
    """A change to one list of one stage in `dvc.yaml`."""

    command: str  # the end of the stage's command, by which even a renamed stage is found
    field: str
    added: Path
    removed: tuple[Path, ...] = ()
    cached: bool = True  # by DVC, and else kept in Git


EDITS = [
    Edit("pipeline/train.py base", "outs", BASE_TRAINED),
    Edit("pipeline/train.py base", "deps", TUNED),
    Edit("pipeline/plot.py", "outs", TUNING, cached=False),
    Edit("pipeline/plot.py", "outs", VERDICTS, cached=False),
    Edit("pipeline/train.py ${key}", "deps", BASE_TRAINED, (MODELS / BASE,)),
    Edit("pipeline/evaluate.py", "outs", SHIPMENT),
    Edit("pipeline/evaluate.py", "outs", PREDICTIONS),
    Edit("pipeline/evaluate.py", "outs", SUSPECTS),
    Edit("pipeline/evaluate.py", "outs", IMPORTANCE, cached=False),
    Edit("pipeline/export.py", "deps", SHIPMENT, (RESULTS, MODELS)),
]
Changes = Iterator[str]  # each is made as it is yielded


def upgrade(folder: Path) -> list[str]:
    """Returns a line for each change. It changes all the files or, after an error, none."""
    for path in (STAGES, PARAMS):
        if not (folder / path).is_file():
            raise UserError(f"{folder} is no study: it has no {path}. Name the study's folder.")
    files = {}
    report = []
    with chdir(folder):  # the settings may name the user's code
        complete = commented(read_settings(PARAMS).model_copy(update={"version": PARAMS_VERSION}))
        editors: dict[Path, Callable[[Any], Changes]]
        editors = {STAGES: _edit_stages, PARAMS: partial(_edit_params, complete)}
        _check_tune_script()
        for path, edit in editors.items():
            content, yaml, newline = _read(path)
            if changes := [f"{path}: {change}" for change in edit(content)]:
                files[path.name] = dumped(content, yaml).replace("\n", newline).encode()
                report += changes
        for stage in SCRIPTS:
            path = Path(f"pipeline/{stage}.py")
            stages = files.get(STAGES.name) or STAGES.read_bytes()
            if path.as_posix().encode() in stages and not path.exists():
                files[path.as_posix()] = script(stage).encode()
                report.append(f"{path}: written")
        for name, lines in ADDED_LINES.items():
            before = Path(name).read_bytes() if Path(name).exists() else b""
            if (after := with_lines(before, lines)) != before:
                files[name] = after
                report += [
                    f"{name}: added {line}"
                    for line in after[len(before) :].decode().splitlines()
                    if line
                ]
        for name in files:
            check_writable(Path(name))
        # A link stays one, and the file that it leads to is changed.
        write_together(Path(), {str(Path(name).resolve()): text for name, text in files.items()})
    return report


def _check_tune_script() -> None:
    path = Path("pipeline/tune.py")
    if path.exists() and b"uqstudy.stages" not in path.read_bytes():
        raise UserError(
            f"{path} is a file of yours, and the tune stage needs that name. Nothing was changed. "
            "Rename it, and upgrade again."
        )


def _read(path: Path) -> tuple[Any, YAML, str]:
    """Returns the content, a writer that indents lists as the file does, and its line end."""
    try:
        text = path.read_text("utf-8-sig")
        yaml = round_trip(load_yaml_guess_indent(text)[2] or 0, "" if path == STAGES else "null")
        return yaml.load(text), yaml, "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    except (UnicodeError, YAMLError) as error:
        raise UserError(f"{path} cannot be read, so nothing was changed: {error}") from None


def _edit_stages(pipeline: Any) -> Changes:
    stages = pipeline.get("stages") if isinstance(pipeline, dict) else None
    bodies = {
        n: stage.get("do", stage) for n, stage in (stages or {}).items() if isinstance(stage, dict)
    }
    for edit in EDITS:
        names = [name for name, body in bodies.items() if edit.command in str(body.get("cmd"))]
        if len(names) != 1 or not isinstance(entries := bodies[names[0]].get(edit.field), list):
            raise UserError(
                f"{STAGES} was edited in a way that upgrade cannot carry over, so nothing was "
                f"changed. It needs one stage that runs `{edit.command}`, with a list of "
                f"{edit.field}. Restore that stage, upgrade, and then edit it again."
            )
        where = f"the {edit.field} of {names[0]}"
        added = edit.added.as_posix()
        # An entry with options is a mapping from its path to those.
        paths = [next(iter(entry)) if isinstance(entry, dict) else entry for entry in entries]
        stale = [paths.index(path.as_posix()) for path in edit.removed if path.as_posix() in paths]
        if added not in paths:  # never last, where the stage's closing comments are attached
            entry = added if edit.cached else round_trip().load(f"{added}: {{cache: false}}")
            entries.insert(min([*stale, max(0, len(entries) - 1)]), entry)
            yield f"added {added} to {where}"
        for path in (paths[place] for place in stale):
            _remove(entries, path)
            yield f"removed {path} from {where}"
    if not any("pipeline/tune.py" in str(body.get("cmd")) for body in bodies.values()):
        yield from _add_tune_stage(stages, bodies)


def _add_tune_stage(stages: Any, bodies: dict[str, Any]) -> Changes:
    base = next(n for n, body in bodies.items() if "pipeline/train.py base" in str(body.get("cmd")))
    name = "tune_network" if "tune" in stages else "tune"  # the user may have a stage of that name
    stages.insert(list(stages).index(base), name, round_trip().load(TEMPLATE)["stages"]["tune"])
    yield f"added the stage {name}"


def _remove(entries: Any, path: str) -> None:
    """Hands the comments and blank lines after the entry to the one before it."""
    place = entries.index(path)
    if place and place in entries.ca.items and place - 1 not in entries.ca.items:
        entries.ca.items[place - 1] = entries.ca.items[place]
    del entries[place]


def _edit_params(complete: CommentedMap, params: Any, prefix: str = "") -> Changes:
    """Writes out the settings that the file leaves to their defaults, as `init` does."""
    if not isinstance(params, CommentedMap):
        return
    if prefix and (params.fa.flow_style() or not params):  # such as `{}`, which stays on its line
        return
    if not prefix and params.get("version", PARAMS_VERSION) != PARAMS_VERSION:
        params["version"] = PARAMS_VERSION
        yield f"set version to {PARAMS_VERSION}"
    for place, (key, value) in enumerate(complete.items()):
        if key in params:
            if isinstance(value, CommentedMap):
                yield from _edit_params(value, params[key], f"{prefix}{key}.")
            continue
        params.insert(min(place, len(params) - 1) if prefix else len(params), key, value)
        if key in complete.ca.items:
            params.ca.items[key] = complete.ca.items[key]
        yield f"added {prefix}{key}"
