"""Runs git so that none of the user's hooks, signing or monitors take part."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from loopwarden.errors import BadInput

REDIRECTIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
"""Set inside a git hook, where they would point every command at that hook's repository."""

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


def ask(folder: Path, *arguments: str) -> str | None:
    """For a question that git answers with its exit code: None is no."""
    try:
        return git(folder, *arguments)
    except GitFailed:
        return None


def commit_of(folder: Path, revision: str) -> str | None:
    return ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def fields(output: str) -> list[str]:
    """The items of ``-z`` output."""
    return [field for field in output.split("\0") if field]


def joined(items: Iterable[str]) -> str:
    """Input for ``-z --stdin``."""
    return "".join(f"{item}\0" for item in items)
