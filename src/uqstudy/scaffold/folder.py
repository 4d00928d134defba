"""Writes a drafted study into a folder, under Git and DVC."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from uqstudy.data.encoders.files import files_of
from uqstudy.data.images.folders import images_under
from uqstudy.data.tables.frames import parquet_files
from uqstudy.errors import UserError
from uqstudy.files.export_folder import check_outside_exports
from uqstudy.scaffold.drafting import Draft
from uqstudy.scaffold.files import ADDED_LINES, SCRIPTS, study_files
from uqstudy.study import layout

DVC = [sys.executable, "-m", "dvc"]
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
# The stages replace their outputs, so those are as much at risk as the files written here.
CLAIMED: list[str | Path] = [
    *("params.yaml", "dvc.yaml", "dvc.lock", f"{layout.RAW}.dvc"),
    *(f"pipeline/{stage}.py" for stage in SCRIPTS),
    *(layout.PLAN, layout.PREPARED, layout.MODELS, layout.REPORTS, layout.EXPORT, layout.RAW),
    *(layout.CACHE, layout.CHECKPOINTS, layout.REFIT, layout.RESULTS, layout.SHIPMENT),
]


def check_folder_is_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a new folder for the study.")
    check_outside_exports(folder)
    taken = [str(name) for name in CLAIMED if os.path.lexists(folder / name)]
    if taken:
        raise UserError(
            f"{folder} already has {', '.join(taken[:4])}, and init overwrites nothing. "
            "Choose a new folder for the study."
        )
    if shutil.which("git") is None:
        raise UserError("DVC needs Git, and there is no `git` on PATH. Install it.")


def create(folder: Path, draft: Draft) -> bool:
    """Returns whether the study was committed, which only a repository made here is."""
    files = study_files(draft.settings)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    inside = _succeeds(folder, "git", "rev-parse", "--is-inside-work-tree")
    own_repository = not inside or _succeeds(folder, "git", "check-ignore", "dvc.yaml")
    if own_repository:
        _run(folder, "git", "init")
    for name, lines in ADDED_LINES.items():
        _add_lines(folder / name, lines)
    if not (folder / ".dvc").exists():
        _run(folder, *DVC, "init", *([] if (folder / ".git").exists() else ["--subdir"]))
        (folder / ".dvc/config").write_text(DVC_CONFIG, encoding="utf-8")
    for place, source in draft.copies.items():
        files_in: Callable[[Path], list[Path]]
        files_in = images_under if draft.settings.data.of_images else parquet_files
        if place.as_posix() == draft.settings.data.encoder:
            files_in = files_of
        for file in files_in(source) if source.is_dir() else [source]:
            copy = folder / place / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    if draft.copies:
        _run(folder, *DVC, "add", str(layout.RAW))
    data = [f"{layout.RAW}.dvc", "data/.gitignore"] if draft.copies else []
    return own_repository and _commit(folder, [*files, *ADDED_LINES, ".dvc/config", *data])


def _commit(folder: Path, files: list[str]) -> bool:
    """`dvc exp run` needs a first commit. Files that were in the folder before stay out of it."""
    _run(folder, "git", "add", "-f", *files)
    known = _succeeds(folder, "git", "var", "GIT_COMMITTER_IDENT")
    identity = [] if known else ["-c", "user.name=uqstudy", "-c", "user.email="]
    return _succeeds(folder, "git", *identity, "commit", "-m", "Start the study")


def _add_lines(path: Path, lines: list[str]) -> None:
    before = path.read_bytes() if path.exists() else b""
    missing = [line for line in map(str.encode, lines) if line not in before.splitlines()]
    with path.open("ab") as file:
        file.write(b"\n" * (before[-1:] not in b"\n") + b"".join(line + b"\n" for line in missing))


def _attempt(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def _succeeds(folder: Path, *command: str) -> bool:
    return _attempt(folder, *command).returncode == 0


def _run(folder: Path, *command: str) -> None:
    result = _attempt(folder, *command)
    if result.returncode:
        raise UserError(f"`{' '.join(command)}` failed in {folder}: {result.stderr.strip()}")
