"""Finds and copies what a git snapshot does not hold exactly.

That is ignored files, work in submodules and nested repositories, permissions, and files that git changes as
it stores them, such as notebooks whose outputs a filter strips.
"""

import filecmp
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from loopwarden.errors import BadInput
from loopwarden.workspace.git import GitFailed, fields, git, git_bytes, nul_separated, stash_commits, try_git
from loopwarden.workspace.trees import EntryChanges, TreeEntry

# These appear when an agent runs the tools, even in a project that does not ignore them.
TOOL_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store")
_GENERATED_FOLDER_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")
_SUBMODULE = "160000"
_EXECUTE = 0o111
_UNPUSHED = ("--all", "--not", "--remotes")
_STASH_REFS = "refs/loopwarden-stashes"


def ignored(root: Path) -> list[str]:
    """The untracked files and folders that an ignore pattern names."""
    return [entry[3:].rstrip("/") for entry in _status(root) if entry.startswith("!!")]


def submodules(root: Path) -> list[str]:
    """The submodules that are checked out."""
    entries = (entry.partition("\t") for entry in fields(git(root, "ls-files", "-z", "--stage")))
    listed = (path for details, _, path in entries if details.startswith(_SUBMODULE))
    return [path for path in listed if _is_repository(root / path)]


def filtered(root: Path) -> list[str]:
    """The files that git stores through a filter. Large File Storage loses nothing, so it is left out."""
    paths = fields(git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
    answer = git(root, "check-attr", "-z", "--stdin", "filter", stdin=nul_separated(paths)).split("\0")
    names = zip(answer[::3], answer[2::3], strict=False)
    return [path for path, name in names if name not in ("unspecified", "unset", "lfs")]


def with_other_line_ends(root: Path) -> list[str]:
    """The text files that git would check out with other line ends than they have."""
    autocrlf = try_git(root, "config", "--type=bool-or-str", "core.autocrlf")
    found = []
    for entry in fields(git(root, "ls-files", "-z", "--eol", "--cached", "--others", "--exclude-standard")):
        details, _, path = entry.partition("\t")
        _, present, *attributes = details.replace("attr/", "").split()
        is_converted = "-text" not in attributes and (attributes or autocrlf in ("true", "input"))
        gets_crlf = "eol=crlf" in attributes or (autocrlf == "true" and "eol=lf" not in attributes)
        if is_converted and present in ("w/mixed", "w/lf" if gets_crlf else "w/crlf"):
            found.append(path)
    return found


def files_in(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yields each file or link at or below these paths, except caches and installed packages.

    For a nested repository it yields the uncommitted files, and ``.git`` in place of the commits.
    """
    for path in paths:
        place = root / path
        if place.name in TOOL_CACHES or place.name == "node_modules":
            continue
        if place.is_symlink() or place.is_file():
            yield path
        elif _is_repository(place):
            yield f"{path}/.git"
            inside = {entry[3:].rstrip("/") for entry in _status(place)}.union(submodules(place))
            yield from files_in(root, (f"{path}/{name}" for name in sorted(inside)))
        elif os.access(place, os.R_OK | os.X_OK) and place.is_dir():
            names = sorted(entry.name for entry in place.iterdir())
            if not any(marker in names for marker in _GENERATED_FOLDER_MARKERS):
                yield from files_in(root, (f"{path}/{name}" for name in names))


def files_below(folder: Path) -> list[str]:
    """Every file and link, relative to the folder. A missing folder has none."""
    found = (each for each in folder.rglob("*") if each.is_symlink() or each.is_file())
    return sorted(str(each.relative_to(folder)) for each in found)


def copy(source: Path, target: Path) -> None:
    """Copies a file with its mode, or a link as a link. Raises BadInput."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
    except OSError as error:
        raise BadInput(f"cannot copy {source} to {target}: {error.strerror or error}") from None


def bundle_unpushed(repository: Path, bundle: Path) -> bool:
    """Writes the commits and stashes that no remote has to a git bundle. Returns False if there are none."""
    stashes = stash_commits(repository)
    if not try_git(repository, "rev-list", "-1", *stashes, *_UNPUSHED):
        return False
    bundle.parent.mkdir(parents=True, exist_ok=True)
    # A bundle holds only refs, and only the newest stash has one.
    refs = {f"{_STASH_REFS}/{number}": stash for number, stash in enumerate(stashes)}
    git(repository, "update-ref", "--stdin", stdin="".join(f"update {ref} {refs[ref]}\n" for ref in refs))
    try:
        git(repository, "bundle", "create", "--quiet", str(bundle), *_UNPUSHED)
    finally:
        git(repository, "update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs))
    return True


def unpushed_size(repository: Path) -> int:
    """About how many bytes ``bundle_unpushed`` would write."""
    stashes = stash_commits(repository)
    return int(try_git(repository, "rev-list", "--disk-usage", "--objects", *stashes, *_UNPUSHED) or 0)


def holds_all_of(repository: Path, bundle: Path) -> bool:
    """True if each commit in the bundle is still on one of the repository's refs or stashes."""
    if not _is_repository(repository):
        return False
    heads = [line.split()[0] for line in git(repository, "bundle", "list-heads", str(bundle)).splitlines()]
    return try_git(repository, "rev-list", "-1", *heads, "--not", "--all", *stash_commits(repository)) == ""


def copy_or_bundle(root: Path, paths: Iterable[str], keep_in: Path) -> list[str]:
    """Copies each file, and bundles the unpushed commits of each ``.git``. Returns the names written."""
    kept = []
    for path in paths:
        if Path(path).name != ".git":
            copy(root / path, keep_in / path)
            kept.append(path)
        elif bundle_unpushed((root / path).parent, keep_in / (name := f"{Path(path).parent}.bundle")):
            kept.append(name)
    return kept


def are_equal(one: Path, other: Path) -> bool:
    try:
        if one.is_symlink() or other.is_symlink():
            return one.readlink() == other.readlink()
        filecmp.clear_cache()
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def is_folder(path: Path) -> bool:
    """A link to a folder does not count."""
    return path.is_dir() and not path.is_symlink()


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") and try_git(folder, "rev-parse", "--show-prefix") == ""


def _status(root: Path) -> list[str]:
    return fields(git(root, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching"))


def set_aside(root: Path, changes: EntryChanges, snapshot_paths: Collection[str], keep_in: Path) -> None:
    """Copies each file that these changes would replace, unless the snapshot holds its exact bytes.

    A file in the way that is not in the snapshot is moved instead, because git would refuse to overwrite it.
    """
    in_the_way = sorted({found for path in changes for found in _in_the_way(root, path, snapshot_paths)})
    inexact = [path for path, (old, _) in changes.items() if old and _is_stored_inexactly(root, path, old)]
    for path in (*in_the_way, *inexact):
        copy(root / path, keep_in / path)
    for path in in_the_way:
        (root / path).unlink()


def _in_the_way(root: Path, path: str, snapshot_paths: Collection[str]) -> list[str]:
    """The files outside the snapshot that are at this path, below it, or where one of its folders goes."""
    for step in (*map(str, reversed(Path(path).parents[:-1])), path):
        if (root / step).is_symlink() or (root / step).is_file():
            return [] if step in snapshot_paths else [step]
    if path in snapshot_paths or os.path.lexists(root / path / ".git"):  # Git leaves a submodule alone.
        return []
    return [file for name in files_below(root / path) if (file := f"{path}/{name}") not in snapshot_paths]


def _is_stored_inexactly(root: Path, path: str, entry: TreeEntry) -> bool:
    """True if a filter or a conversion of line ends changes the file when git stores it or checks it out."""
    if (root / path).is_symlink() or not (root / path).is_file():
        return False
    if try_git(root, "hash-object", "--no-filters", "--", path) != entry.object_id:
        return True
    try:
        checked_out = git_bytes(root, "cat-file", "--filters", f"--path={path}", entry.object_id)
    except GitFailed:
        return True
    return checked_out != (root / path).read_bytes()


def unusual_modes(root: Path, paths: Iterable[str]) -> dict[str, int]:
    """The permissions of these files and their folders, where they differ from those that git would give."""
    os.umask(umask := os.umask(0o077))
    modes = {}
    for path in _with_folders(paths):
        with suppress(OSError):
            mode = (root / path).lstat().st_mode
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) not in (0o666 & ~umask, 0o777 & ~umask):
                modes[path] = stat.S_IMODE(mode)
    return modes


def set_modes(root: Path, paths: Iterable[str], modes: Mapping[str, int]) -> None:
    """Puts back the permissions in ``modes``, but leaves it to the snapshot whether a file is executable."""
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
