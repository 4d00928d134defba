"""A study's files, and writing them into a folder under Git and DVC."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from uqstudy.data.encoders.files import files_of
from uqstudy.data.images.folders import images_under
from uqstudy.data.tables.parquet import parquet_files
from uqstudy.errors import UserError
from uqstudy.files.export_folder import check_outside_exports
from uqstudy.files.writing import files_under
from uqstudy.study import layout
from uqstudy.study.drafting.draft import Draft
from uqstudy.study.layout import EMBEDDED, PARAMS, RAW, STAGES
from uqstudy.study.settings import Settings
from uqstudy.study.unfinished import NOTE, Unfinished
from uqstudy.study.yaml_text import commented, dumped, round_trip

TEMPLATE = Path(__file__).with_name("stages.yaml")
SCRIPTS = {
    "check": "Validates params.yaml, and plans the other stages.",
    "embed": "Computes the encoder's features for the images or texts that have none yet.",
    "prepare": "Reads, splits and encodes the data.",
    "tune": "Chooses the settings of the network and its training that are auto.",
    "train": "Trains all repeats of the method named.",
    "evaluate": "Calibrates and scores every method, and recommends one.",
    "plot": "Draws the figures and writes the report.",
    "export": "Writes the chosen model as one folder.",
    "track": "Logs to MLflow, and prints the result.",
}
ADDED_LINES = {
    ".gitignore": [
        "/build/",
        "/models/",
        "/export",
        "/reports/report.html",
        "/reports/decision.json",
        "/reports/predictions.parquet",
        "/reports/suspect_labels.csv",
        "/dvc_plots/",
        "/mlflow.db*",
        "/mlruns/",
        "/mlartifacts/",
        "/.mlflow.lock",
        "__pycache__/",
    ],
    ".dvcignore": ["__pycache__/", "/mlruns/", "/.venv/"],
    # Git must not change the line ends of files whose hashes DVC has recorded.
    ".gitattributes": ["/data/** -text", "/reports/** -text"],
}
PLACEHOLDER = (
    "This study uses built-in data. The `prepare` stage watches this folder, where\n"
    "`uqstudy init --data` puts your own.\n"
)
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def study_files(settings: Settings) -> dict[str, str]:
    """The text of a study's files, by name.

    Every setting is written, so that `dvc exp run -S` finds it and no new default moves it.
    """
    pipeline = round_trip().load(TEMPLATE)
    scripts = dict(SCRIPTS)
    if not settings.data.encoder:
        del pipeline["stages"]["embed"], scripts["embed"]
        pipeline["stages"]["prepare"]["deps"].remove(EMBEDDED.as_posix())
    params = dumped(commented(settings), round_trip())
    files = {
        PARAMS.name: re.sub(r"(?m)^(#.*\n)?\w+:( +#.*)?$|^methods: \{\}", r"\n\g<0>", params),
        STAGES.name: dumped(pipeline, round_trip(null="")),
        **{f"pipeline/{stage}.py": script(stage) for stage in scripts},
    }
    return files if settings.data.files() else files | {f"{RAW.as_posix()}/README.md": PLACEHOLDER}


def script(stage: str) -> str:
    return (
        f'"""{SCRIPTS[stage]}"""\n\nimport sys\n\nfrom uqstudy.stages import run\n\n'
        f'run("{stage}", *sys.argv[1:])\n'
    )


def with_lines(text: bytes, lines: list[str]) -> bytes:
    """Adds those of the lines that the text lacks."""
    missing = [line + b"\n" for line in map(str.encode, lines) if line not in text.splitlines()]
    line_end = b"\n" if missing and text[-1:] not in b"\n" else b""
    return text + line_end + b"".join(missing)


# The stages replace their outputs, so those are as much at risk as the files written here.
CLAIMED: list[str | Path] = [
    *("params.yaml", "dvc.yaml", "dvc.lock", f"{layout.RAW}.dvc"),
    *(f"pipeline/{stage}.py" for stage in SCRIPTS),
    *(layout.PLAN, layout.PREPARED, layout.MODELS, layout.REPORTS, layout.EXPORT, layout.RAW),
    *(
        layout.CACHE,
        layout.CHECKPOINTS,
        layout.REFIT,
        layout.RESULTS,
        layout.SHIPMENT,
        layout.BASE_TRAINED,
        layout.TUNED,
    ),
]


def check_folder_is_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a new folder for the study.")
    check_outside_exports(folder)
    leftovers = {folder / name for name in Unfinished.left_in(folder).names}
    taken = [str(name) for name in CLAIMED if _is_taken(folder / name, leftovers)]
    if taken:
        raise UserError(
            f"{folder} already has {', '.join(taken[:4])}, and init overwrites nothing. "
            "Choose a new folder for the study."
        )
    if shutil.which("git") is None:
        raise UserError("DVC needs Git, and there is no `git` on PATH. Install it.")


def _is_taken(path: Path, leftovers: set[Path]) -> bool:
    """Whether something is there that no interrupted `init` has left."""
    if path.is_dir() and any(left.is_relative_to(path) for left in leftovers):
        return any(path / name not in leftovers for name in files_under(path))
    return os.path.lexists(path) and path not in leftovers


def create(folder: Path, draft: Draft) -> bool:
    """Writes the study, and returns whether it was committed: only in a repository made here."""
    from dvc.repo import Repo

    files = study_files(draft.settings)
    copies = _copies(draft)
    _undo_unfinished(folder, list(copies.values()))
    of_tools = [".git", ".dvc", f"{layout.RAW}.dvc"]
    new_of_tools = [name for name in of_tools if not os.path.lexists(folder / name)]
    Unfinished(files, [*copies, *new_of_tools]).note_in(folder)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    inside = _succeeds(folder, "git", "rev-parse", "--is-inside-work-tree")
    new_repository = not inside or _succeeds(folder, "git", "check-ignore", "dvc.yaml")
    if new_repository:
        _run(folder, "git", "init")
    for name, lines in ADDED_LINES.items():
        before = (folder / name).read_bytes() if (folder / name).exists() else b""
        (folder / name).write_bytes(with_lines(before, lines))
    if not (folder / ".dvc").exists():
        with _quiet_dvc(folder):
            Repo.init(str(folder), subdir=not (folder / ".git").exists()).close()
        (folder / ".dvc/config").write_text(DVC_CONFIG, encoding="utf-8")
    for name, source in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    if copies:
        with _quiet_dvc(folder), Repo(str(folder)) as repository:
            repository.add(str((folder / layout.RAW).absolute()))
    data = [f"{layout.RAW}.dvc", "data/.gitignore"] if copies else []
    committed = new_repository and _commit(folder, [*files, *ADDED_LINES, ".dvc/config", *data])
    (folder / NOTE).unlink()
    return committed


def _copies(draft: Draft) -> dict[str, Path]:
    """Each file of the user's that the study needs, by its name in the study."""
    copies = {}
    for place, source in draft.copies.items():
        files_in: Callable[[Path], list[Path]]
        files_in = images_under if draft.settings.data.of_images else parquet_files
        if place.as_posix() == draft.settings.data.encoder:
            files_in = files_of
        for file in files_in(source) if source.is_dir() else [source]:
            copies[(place / file.relative_to(source)).as_posix()] = file
    return copies


def _undo_unfinished(folder: Path, sources: list[Path]) -> None:
    """Removes what an interrupted `init` has left, but never a repository that has a commit."""
    left = Unfinished.left_in(folder)
    if not left.names:
        return
    copied = (
        source for source in sources if source.resolve().is_relative_to(folder.resolve() / RAW)
    )
    if source := next(copied, None):
        raise UserError(f"{source} is a copy that an interrupted init has left. Name the original.")
    if _succeeds(folder, "git", "--git-dir=.git", "rev-parse", "--verify", "HEAD"):
        left = left._replace(others=[name for name in left.others if name != ".git"])
    left.remove_from(folder)


def _commit(folder: Path, files: list[str]) -> bool:
    """Makes the first commit, which `dvc exp run` needs. Earlier files stay out of it."""
    _run(folder, "git", "add", "-f", *files)
    has_identity = _succeeds(folder, "git", "var", "GIT_COMMITTER_IDENT")
    identity = [] if has_identity else ["-c", "user.name=uqstudy", "-c", "user.email="]
    return _succeeds(folder, "git", *identity, "commit", "-m", "Start the study")


@contextmanager
def _quiet_dvc(folder: Path) -> Iterator[None]:
    """For DVC's Python calls, which spare starting it anew for each. They report no usage."""
    from dvc.exceptions import DvcException

    logger = logging.getLogger("dvc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    except DvcException as error:
        raise UserError(f"DVC failed in {folder}: {error}") from None
    finally:
        logger.setLevel(level)


def _attempt(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def _succeeds(folder: Path, *command: str) -> bool:
    return _attempt(folder, *command).returncode == 0


def _run(folder: Path, *command: str) -> None:
    result = _attempt(folder, *command)
    if result.returncode:
        raise UserError(f"`{' '.join(command)}` failed in {folder}: {result.stderr.strip()}")
