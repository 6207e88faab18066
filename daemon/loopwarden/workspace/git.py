"""Questions that only git itself can answer. They block, and none of them changes the repository."""

import logging
import os
import subprocess
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from loopwarden.errors import BadInput
from loopwarden.workspace.processes import REDIRECTIONS, inherited_environment

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def gitignore_spec(globs: Iterable[str]) -> "GitIgnoreSpec":
    """Compiles patterns in the syntax of ``.gitignore``."""
    from pathspec import GitIgnoreSpec  # This import is slow, and few commands need it.

    # By default pathspec uses re2 if it is installed, and re2 raises on a name that is not UTF-8.
    return GitIgnoreSpec.from_lines(globs, backend="simple")


_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "submodule.recurse=false",
)
_GIT = ["git", "--no-optional-locks", *(word for setting in _SETTINGS for word in ("-c", setting))]


class GitFailed(BadInput):
    pass


def git(folder: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Standard output, without its last line end. Bytes that are not UTF-8 survive as in a file's name."""
    return os.fsdecode(git_bytes(folder, *arguments, stdin=stdin, env=env)).removesuffix("\n")


def git_bytes(folder: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if name not in REDIRECTIONS}
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            input=os.fsencode(stdin),
            env={**inherited, **(env or {})},
            capture_output=True,
            check=False,
            start_new_session=True,  # Ctrl-C must not cut a write short
        )
    except OSError as error:
        raise GitFailed(f"cannot run git: {error.filename}: {error.strerror}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise GitFailed(f"git {arguments[0]} failed in {folder}: {cause}")
    return done.stdout


def try_git(folder: Path, *arguments: str) -> str | None:
    """For a question that git answers with its exit code: None is no."""
    try:
        return git(folder, *arguments)
    except GitFailed:
        return None


def commit_of(folder: Path, revision: str) -> str | None:
    return try_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def fields(output: str) -> list[str]:
    """The items of ``-z`` output."""
    return [field for field in output.split("\0") if field]


def joined(items: Iterable[str]) -> str:
    """Input for ``-z --stdin``."""
    return "".join(f"{item}\0" for item in items)


log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 60


class Index(NamedTuple):
    """Paths are relative to the worktree."""

    clean: dict[str, str]
    """The object id of each file that is as the index has it."""
    changed: set[str]
    unmerged: set[str]


def query(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """What git prints, or None if it is missing or fails."""
    env = {name: value for name, value in inherited_environment().items() if name not in REDIRECTIONS}
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(
            command,
            cwd=root,
            env=env,
            input=stdin,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        log.debug("git %s in %s: %s", arguments[0], root, error)
        return None
    return done.stdout


def query_names(root: Path, *arguments: str) -> list[str]:
    """The answer to a command that was given ``-z``."""
    return os.fsdecode(query(root, *arguments) or b"").split("\0")[:-1]


def read_index(root: Path) -> Index:
    differing = query(root, "diff-files", "--name-only", "--ignore-submodules", "-z")
    if differing is None:
        return Index({}, set(), set())
    index = Index({}, set(os.fsdecode(differing).split("\0")[:-1]), set())
    for line in query_names(root, "ls-files", "--stage", "-v", "-z"):
        fields, _, path = line.partition("\t")
        tag, _, object_id, stage = fields.split()
        if stage != "0":
            index.unmerged.add(path)
        elif tag != "H":  # git was told not to look at this file
            index.changed.add(path)
        elif path not in index.changed:
            index.clean[path] = object_id
    return index


def read_objects(root: Path, object_ids: Collection[str]) -> dict[str, bytes]:
    """Those that exist."""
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
