"""Recognises uncommitted work that git has put back, by its content.

Times cannot tell: ``git stash apply`` leaves no trace in any log, and writes untracked files last of all.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from loopwarden.workspace import git


def put_back(root: Path, paths: Collection[str], stashes: Sequence[str], merged: str | None) -> set[str]:
    """The files that are as a stash changed them, or as they came out of the merge whose tree is given."""
    # Git reads these names line by line, and unquotes them.
    plain = [path for path in paths if path.isprintable() and not path.startswith('"')]
    # Each version, with the one that it has to differ from. A stash's third parent has the untracked files.
    pairs = [(stash + part, f"{stash}^1") for stash in stashes for part in ("", "^3")]
    pairs += [(merged, "HEAD")] if merged else []
    if not (plain and pairs):
        return set()
    names = list({f"{tree}:{path}" for pair in pairs for tree in pair for path in plain})
    held = _answers(root, names, "cat-file", "--batch-check=%(objectname)")
    return {
        path
        for path, content in _answers(root, plain, "hash-object", "--stdin-paths").items()
        if any(held.get(f"{new}:{path}") == content != held.get(f"{old}:{path}") for new, old in pairs)
    }


def _answers(root: Path, questions: Sequence[str], *command: str) -> dict[str, str]:
    answer = git.query(root, *command, stdin=os.fsencode("".join(f"{each}\n" for each in questions)))
    return dict(zip(questions, os.fsdecode(answer or b"").splitlines(), strict=False))
