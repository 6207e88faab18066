"""Questions that only git itself can answer. They block, and none of them changes the repository."""

import logging
import os
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from loopwarden.workspace.commands import inherited_environment
from loopwarden.workspace.plumbing import REDIRECTIONS

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 60


class Index(NamedTuple):
    """Paths are relative to the worktree."""

    clean: dict[str, str]
    """The object id of each file that is as the index has it."""
    changed: set[str]
    unmerged: set[str]


def ask(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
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


def names(root: Path, *arguments: str) -> list[str]:
    """The answer to a command that was given ``-z``."""
    return os.fsdecode(ask(root, *arguments) or b"").split("\0")[:-1]


def read_index(root: Path) -> Index:
    differing = ask(root, "diff-files", "--name-only", "--ignore-submodules", "-z")
    if differing is None:
        return Index({}, set(), set())
    index = Index({}, set(os.fsdecode(differing).split("\0")[:-1]), set())
    for line in names(root, "ls-files", "--stage", "-v", "-z"):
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
    answer = (ask(root, "cat-file", "--batch", stdin=request) if object_ids else None) or b""
    found, start = {}, 0
    while (end := answer.find(b"\n", start)) > 0:
        header, start = answer[start:end].split(), end + 1
        if len(header) == 3:
            size = int(header[2])
            found[header[0].decode()] = answer[start : start + size]
            start += size + 1
    return found
