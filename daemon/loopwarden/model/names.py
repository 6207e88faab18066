"""Loop names: how each kind is spelt, read back and shortened.

| Loop                     | Name                               |
| ------------------------ | ---------------------------------- |
| worktree and branch      | ``USER@MACHINE:BRANCH:/real/path`` |
| plain folder             | ``USER@MACHINE:/real/path``        |
| pull request             | ``HOST/OWNER/REPO#7``              |
| branch on a forge        | ``HOST/OWNER/REPO@main``           |
| commit not yet placed    | ``HOST/OWNER/REPO@*``              |
| schedule                 | ``schedule:NAME``                  |

Git allows neither ``:`` nor ``*`` in a branch, so every form reads back in one way only.
"""

import re
from functools import lru_cache
from typing import NamedTuple

ANY_BRANCH = "*"
SCHEDULE_PREFIX = "schedule:"
RUN_BRANCH_PREFIX = "loopwarden/"
RULES_FILE = ".loopwarden.toml"
"""At the top of a worktree."""

_FORGE = re.compile(r"([\w.-]+(?::\d+)?(?:/[^/\s@#]+){2,})(?:#(\d{1,18})|@(\S+))")
_FOLDER = re.compile(r"([^:]*)@([^:@]+):(?:([^:/][^:]*):)?(/.*)", re.DOTALL)


class ForgeName(NamedTuple):
    repository: str
    number: int | None = None
    branch: str | None = None

    def __str__(self) -> str:
        suffix = f"#{self.number}" if self.number is not None else f"@{self.branch or ANY_BRANCH}"
        return self.repository + suffix


class FolderName(NamedTuple):
    user: str
    machine: str
    path: str
    branch: str | None = None

    def __str__(self) -> str:
        branch = f"{self.branch}:" if self.branch else ""
        return f"{self.user}@{self.machine}:{branch}{self.path}"


@lru_cache(maxsize=4096)
def forge_name(loop: str) -> ForgeName | None:
    """The parts of a forge loop's name. A commit not yet placed has neither number nor branch."""
    if not (match := _FORGE.fullmatch(loop)):
        return None
    repository, number, branch = match.groups()
    return ForgeName(repository, int(number) if number else None, None if branch == ANY_BRANCH else branch)


def folder_name(loop: str) -> FolderName | None:
    if not (match := _FOLDER.fullmatch(loop)):
        return None
    user, machine, branch, path = match.groups()
    return FolderName(user, machine, path, branch)


def run_named_in(loop: str) -> str | None:
    """The name of the driven run whose loop this is."""
    branch = (folder := folder_name(loop)) and folder.branch
    return branch.removeprefix(RUN_BRANCH_PREFIX) if branch and branch.startswith(RUN_BRANCH_PREFIX) else None


def short(loop: str) -> str:
    """The name as people see it: ``shop@fix-cart``, ``acme/shop#7``."""
    if folder := folder_name(loop):
        base = folder.path.rstrip("/").rpartition("/")[2] or "/"
        return f"{base}@{folder.branch}" if folder.branch else base
    return loop.partition("/")[2] if forge_name(loop) else loop
