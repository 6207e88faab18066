"""Runs git without the user's hooks, signing or file monitors. Every function here blocks."""

import logging
import os
import subprocess
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loopwarden.errors import BadInput
from loopwarden.workspace.commands import GIT_LOCATION_VARIABLES, inherited_environment

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

log = logging.getLogger(__name__)

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "submodule.recurse=false",
)
_GIT = ["git", "--no-optional-locks", *(word for setting in _SETTINGS for word in ("-c", setting))]
_QUERY_TIMEOUT_SECONDS = 60


class GitFailed(BadInput):
    pass


def git_bytes(
    folder: Path,
    *arguments: str,
    stdin: str | bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> bytes:
    """Returns git's standard output, or raises GitFailed."""
    inherited = {
        name: value for name, value in inherited_environment().items() if name not in GIT_LOCATION_VARIABLES
    }
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            input=os.fsencode(stdin),
            env={**inherited, **(env or {})},
            capture_output=True,
            timeout=timeout,
            check=False,
            start_new_session=True,  # Ctrl-C must not interrupt a write.
        )
    except OSError as error:
        raise GitFailed(f"cannot run git: {error.filename}: {error.strerror}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise GitFailed(f"git {arguments[0]} failed in {folder}: {cause}")
    return done.stdout


def git(folder: Path, *arguments: str, stdin: str | bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """Returns the output without its last line end, decoded like a file name so that no byte is lost."""
    return os.fsdecode(git_bytes(folder, *arguments, stdin=stdin, env=env)).removesuffix("\n")


def try_git(folder: Path, *arguments: str) -> str | None:
    """Like ``git``, but returns None if the command fails."""
    try:
        return git(folder, *arguments)
    except GitFailed:
        return None


def query(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Runs a read-only command for the daemon. Returns None if git is missing, fails or takes too long."""
    literal_paths = {"GIT_LITERAL_PATHSPECS": "1"}
    try:
        return git_bytes(root, *arguments, stdin=stdin, env=literal_paths, timeout=_QUERY_TIMEOUT_SECONDS)
    except (GitFailed, subprocess.TimeoutExpired) as error:
        log.debug("%s", error)
        return None


def query_names(root: Path, *arguments: str) -> list[str]:
    """Like ``query``, for a command that lists names with ``-z``."""
    return fields(os.fsdecode(query(root, *arguments) or b""))


def commit_of(folder: Path, revision: str) -> str | None:
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def stash_commits(folder: Path) -> list[str]:
    return (try_git(folder, "stash", "list", "--format=%H") or "").split()


def fields(output: str) -> list[str]:
    """Splits the output of a command that was given ``-z``."""
    return [field for field in output.split("\0") if field]


def nul_separated(items: Iterable[str]) -> str:
    """Joins the input of a command that is given ``-z --stdin``."""
    return "".join(f"{item}\0" for item in items)


class Index(NamedTuple):
    """The tracked files, by their paths relative to the worktree."""

    clean: dict[str, str]
    """The object id of each file that matches the index."""
    changed: set[str]
    unmerged: set[str]


def read_index(root: Path) -> Index:
    differing = query(root, "diff-files", "--name-only", "--ignore-submodules", "-z")
    if differing is None:
        return Index({}, set(), set())
    index = Index({}, set(fields(os.fsdecode(differing))), set())
    for line in query_names(root, "ls-files", "--stage", "-v", "-z"):
        details, _, path = line.partition("\t")
        tag, _, object_id, stage = details.split()
        if stage != "0":
            index.unmerged.add(path)
        elif tag != "H":  # The file is skip-worktree or assume-unchanged, so git hides its changes.
            index.changed.add(path)
        elif path not in index.changed:
            index.clean[path] = object_id
    return index


def read_objects(root: Path, object_ids: Collection[str]) -> dict[str, bytes]:
    """Returns the content of each object that exists."""
    request = "".join(f"{each}\n" for each in object_ids).encode()
    answer = (query(root, "cat-file", "--batch", stdin=request) if object_ids else None) or b""
    found, start = {}, 0
    while (end := answer.find(b"\n", start)) > 0:
        header, start = answer[start:end].split(), end + 1
        if len(header) == 3:
            size = int(header[2])
            found[header[0].decode()] = answer[start : start + size]
            start += size + 1
    return found


def gitignore_spec(globs: Iterable[str]) -> "GitIgnoreSpec":
    """Compiles patterns in the syntax of ``.gitignore``."""
    from pathspec import GitIgnoreSpec  # This import is slow, and few commands need it.

    # By default pathspec uses re2 if it is installed, and re2 raises on a name that is not UTF-8.
    return GitIgnoreSpec.from_lines(globs, backend="simple")


def uncommitted(repository: Path) -> list[str]:
    """Changed and new paths; a new folder is one entry, with a slash at its end."""
    entries = fields(git(repository, "status", "--porcelain", "-z", "--no-renames", "-unormal"))
    return [entry[3:] for entry in entries]


def repository_at(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitFailed as error:
        raise BadInput(f"checkpoints need a git repository, and {error}") from None
