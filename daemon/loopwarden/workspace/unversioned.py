"""Plain copies of the files that no git snapshot holds exactly.

These are ignored files, uncommitted work in submodules and nested repositories, and files that a git filter
changes on their way in, such as notebooks whose outputs are stripped.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from loopwarden.errors import BadInput
from loopwarden.workspace.plumbing import ask, fields, git, joined

# An agent that runs the tools itself makes these, also in a project that does not ignore them.
TOOL_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store")
_MARKS_OF_A_GENERATED_FOLDER = ("pyvenv.cfg", "CACHEDIR.TAG")
_SUBMODULE = "160000"
_UNPUSHED = ("--all", "--not", "--remotes")
_STASH_REFS = "refs/loopwarden-stashes"


def ignored(root: Path) -> list[str]:
    """The untracked files and folders that an ignore pattern names."""
    return [entry[3:].rstrip("/") for entry in _status(root) if entry.startswith("!!")]


def submodules(root: Path) -> list[str]:
    """Those that are checked out."""
    entries = (entry.partition("\t") for entry in fields(git(root, "ls-files", "-z", "--stage")))
    return [
        path for about, _, path in entries if about.startswith(_SUBMODULE) and _is_repository(root / path)
    ]


def filtered(root: Path) -> list[str]:
    """The files that git stores through a filter. Large File Storage loses nothing, so it is left out."""
    paths = fields(git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))
    answer = git(root, "check-attr", "-z", "--stdin", "filter", stdin=joined(paths)).split("\0")
    names = zip(answer[::3], answer[2::3], strict=False)
    return [path for path, name in names if name not in ("unspecified", "unset", "lfs")]


def with_other_line_ends(root: Path) -> list[str]:
    """The text files that git would check out with other line ends than they have."""
    automatic = ask(root, "config", "--type=bool-or-str", "core.autocrlf")
    found = []
    for entry in fields(git(root, "ls-files", "-z", "--eol", "--cached", "--others", "--exclude-standard")):
        about, _, path = entry.partition("\t")
        _, present, *attributes = about.replace("attr/", "").split()
        is_converted = "-text" not in attributes and (attributes or automatic in ("true", "input"))
        gets_crlf = "eol=crlf" in attributes or (automatic == "true" and "eol=lf" not in attributes)
        if is_converted and present in ("w/mixed", "w/lf" if gets_crlf else "w/crlf"):
            found.append(path)
    return found


def files_in(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Each file or link at or below these paths, except caches and installed packages.

    Of a repository it gives ``.git``, which stands for the commits, and the files that no commit holds.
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
            if not any(mark in names for mark in _MARKS_OF_A_GENERATED_FOLDER):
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
    """Writes the commits and stashes that no remote has to a git bundle. False if there are none."""
    stashes = _stashes(repository)
    if not ask(repository, "rev-list", "-1", *stashes, *_UNPUSHED):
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
    return int(
        ask(repository, "rev-list", "--disk-usage", "--objects", *_stashes(repository), *_UNPUSHED) or 0
    )


def holds_all_of(repository: Path, bundle: Path) -> bool:
    """True if each commit in the bundle is still on one of the repository's refs or stashes."""
    if not _is_repository(repository):
        return False
    heads = [line.split()[0] for line in git(repository, "bundle", "list-heads", str(bundle)).splitlines()]
    return ask(repository, "rev-list", "-1", *heads, "--not", "--all", *_stashes(repository)) == ""


def are_equal(one: Path, other: Path) -> bool:
    try:
        if one.is_symlink() or other.is_symlink():
            return one.readlink() == other.readlink()
        filecmp.clear_cache()
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") and ask(folder, "rev-parse", "--show-prefix") == ""


def _stashes(repository: Path) -> list[str]:
    return (ask(repository, "stash", "list", "--format=%H") or "").split()


def _status(root: Path) -> list[str]:
    return fields(git(root, "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching"))
