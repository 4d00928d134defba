"""Writes files and folders whole or not at all, and never over anyone else's."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uqstudy.errors import UserError

OF_FILE_BROWSERS = {".DS_Store", "Thumbs.db"}
_DRAFT = r"\.{name}\.(\d+)\.(tmp|old)"  # with the number of the process that writes it


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a draft, which replaces `path` if no error is raised. It may be a file or a folder.

    The new one keeps the permissions of the old.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(path)
    draft, old = (path.with_name(f".{path.name}.{os.getpid()}.{end}") for end in ("tmp", "old"))
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder that has files
            path.rename(old)
        draft.replace(path)
    finally:
        _clear(path, [draft, old])


@contextmanager
def written(path: Path) -> Iterator[Path]:
    """`atomic_write`, with a message that names the file."""
    try:
        with atomic_write(path) as draft:
            yield draft
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from None


def check_not_an_input(path: Path, inputs: Iterable[Path]) -> None:
    """Raises unless `path` is free, or is a plain file that the command does not read."""
    if not path.exists():
        return
    if not path.is_file():
        raise UserError(f"{path} is a folder or a device. Name a file to write.")
    if any(file.exists() and path.samefile(file) for file in inputs):
        raise UserError(f"{path} is an input of this command. Choose another name for the output.")
    check_writable(path)


def check_writable(path: Path) -> None:
    """Raises if it is marked as read-only, which would not stop a rename from replacing it."""
    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
        raise UserError(f"{path} is read-only. Make it writable, or choose another name.")


def check_overwritable(folder: Path, names: Iterable[str], is_ours: Callable[[Path], bool]) -> None:
    """Raises if the folder has a file of one of these names that is not an earlier output."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder to write to.")
    for name in names:
        file = folder / name
        if os.path.lexists(file) and not (file.is_file() and is_ours(file)):
            raise UserError(
                f"{file} would be overwritten, and uqstudy did not write it. Move it, or choose "
                "another folder."
            )
        check_writable(file)


def starts_like(file: Path, pattern: str) -> bool:
    """Whether the file's text starts with this regular expression, in which a dot is anything."""
    with file.open(encoding="utf-8", errors="replace") as text:
        return bool(re.match(pattern, text.read(4096), re.DOTALL))


def files_under(folder: Path) -> list[str]:
    """The names of its files and links, without those of file browsers and unfinished writes."""
    files = (file for file in folder.rglob("*") if file.is_symlink() or not file.is_dir())
    return sorted(
        file.relative_to(folder).as_posix()
        for file in files
        if file.name not in OF_FILE_BROWSERS
        and not re.fullmatch(_DRAFT.format(name=".+"), file.name)
    )


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Writes these files beside any others. None is replaced until all are written."""
    with ExitStack() as drafts:
        for name, content in contents.items():
            drafts.enter_context(atomic_write(folder / name)).write_bytes(content)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _clear_leftovers(path: Path) -> None:
    """Clears the drafts of this path that a killed process has left."""
    pattern = re.compile(_DRAFT.format(name=re.escape(path.name)))
    for match in filter(None, map(pattern.fullmatch, os.listdir(path.parent))):  # noqa: PTH208
        from psutil import pid_exists

        if int(match[1]) == os.getpid() or not pid_exists(int(match[1])):
            _clear(path, [path.with_name(match[0])])


def _clear(path: Path, leftovers: list[Path]) -> None:
    """Removes them, except that a folder which was moved aside and never replaced moves back."""
    for leftover in leftovers:
        if leftover.suffix == ".old" and leftover.exists() and not path.exists():
            leftover.rename(path)
        remove(leftover)
