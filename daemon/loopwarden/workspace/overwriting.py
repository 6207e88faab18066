"""What git loses when it writes a snapshot's files over those on disk: unsaved content, and permissions."""

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from loopwarden.workspace import unversioned
from loopwarden.workspace.merging import TreeEntry
from loopwarden.workspace.plumbing import GitFailed, ask, git_bytes

Changes = Mapping[str, tuple[TreeEntry | None, TreeEntry | None]]
_EXECUTE = 0o111


def set_aside(root: Path, changes: Changes, held: Collection[str], keep_in: Path) -> None:
    """Copies each file that these changes would replace, unless the snapshot holds its very bytes.

    ``held`` is the snapshot's paths. Any other file that is in the way is moved, since git would refuse.
    """
    in_the_way = sorted({found for path in changes for found in _in_the_way(root, path, held)})
    inexact = [path for path, (entry, _) in changes.items() if entry and _differs(root, path, entry)]
    for path in (*in_the_way, *inexact):
        unversioned.copy(root / path, keep_in / path)
    for path in in_the_way:
        (root / path).unlink()


def unusual_modes(root: Path, paths: Iterable[str]) -> dict[str, int]:
    """The permissions of these files and their folders, where git would give a new one others."""
    os.umask(umask := os.umask(0o077))
    modes = {}
    for path in _with_folders(paths):
        with suppress(OSError):
            mode = (root / path).lstat().st_mode
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) not in (0o666 & ~umask, 0o777 & ~umask):
                modes[path] = stat.S_IMODE(mode)
    return modes


def set_modes(root: Path, paths: Iterable[str], modes: Mapping[str, int]) -> None:
    """Whether a file is executable is the snapshot's to say. The rest of its mode comes from ``modes``."""
    for path in _with_folders(paths) & modes.keys():
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            written, mode = (root / path).lstat().st_mode, modes[path]
            if (written ^ mode) & stat.S_IXUSR:
                mode = mode | (mode >> 2 & _EXECUTE) if written & stat.S_IXUSR else mode & ~_EXECUTE
            if not stat.S_ISLNK(written):
                (root / path).chmod(mode)


def _with_folders(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _in_the_way(root: Path, path: str, held: Collection[str]) -> list[str]:
    """The files outside the snapshot that are at this path, below it, or where one of its folders goes."""
    for step in (*map(str, reversed(Path(path).parents[:-1])), path):
        if (root / step).is_symlink() or (root / step).is_file():
            return [] if step in held else [step]
    if path in held or os.path.lexists(root / path / ".git"):  # git leaves a submodule's files alone
        return []
    return [file for name in unversioned.files_below(root / path) if (file := f"{path}/{name}") not in held]


def _differs(root: Path, path: str, entry: TreeEntry) -> bool:
    """True if a filter or a conversion of line ends changes the file on its way into the snapshot or out."""
    if (root / path).is_symlink() or not (root / path).is_file():
        return False
    if ask(root, "hash-object", "--no-filters", "--", path) != entry.object_id:
        return True
    try:
        return (
            git_bytes(root, "cat-file", "--filters", f"--path={path}", entry.object_id)
            != (root / path).read_bytes()
        )
    except GitFailed:
        return True
