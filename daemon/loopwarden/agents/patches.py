"""Reads the ``*** Begin Patch`` format, in which OpenAI's models edit files."""

import re

from loopwarden.agents.calls import FileEdit

_FILE = re.compile(r"^[ \t]*\*\*\* (Add|Update|Delete) File: *(.+?)[ \t\r]*$", re.MULTILINE)
_HUNK = re.compile(r"^@@.*$", re.MULTILINE)
_MOVE = re.compile(r"^\*\*\* Move to: *(.+?)[ \t\r]*$", re.MULTILINE)


def changes_in(patch: str) -> list[FileEdit]:
    """Read the ``*** Begin Patch`` format of OpenAI's models into one change for each file."""
    _, *parts = _FILE.split(patch)
    changes = []
    for action, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        old, new = _side(body, "-"), _side(body, "+")
        if action == "Add":
            changes.append(FileEdit(path, None, new, whole=True))
        elif action == "Delete":
            changes.append(FileEdit(path, None, "", whole=True, deletes=True))
        elif moved := _MOVE.search(body):
            changes += [FileEdit(path, deletes=True), FileEdit(moved[1], old, new)]
        else:
            hunks = [(_side(hunk, "-"), _side(hunk, "+")) for hunk in _HUNK.split(body) if hunk.strip()]
            changes.append(FileEdit(path, old, new, pieces=tuple(hunks) if len(hunks) > 1 else ()))
    return changes


def _side(body: str, sign: str) -> str:
    return "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith((sign, " ")))
