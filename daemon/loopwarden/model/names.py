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
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

ANY_BRANCH = "*"
SCHEDULE_PREFIX = "schedule:"
RUN_BRANCH_PREFIX = "loopwarden/"
MERGE_QUEUE_PREFIX = "gh-readonly-queue/"
RULES_FILE = ".loopwarden.toml"
"""At the top of a worktree."""
OwnerFilter = Callable[[str, str | None], bool]
"""Is given a loop's name and its owner, and says whether the loop is wanted."""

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


class Identity(NamedTuple):
    """The person for whom a daemon works."""

    user: str
    machine: str
    logins: tuple[str, ...] = ()
    """Their names in the ``owner`` setting."""
    guest: bool = False

    @property
    def name(self) -> str:
        return self.logins[0] if self.logins else self.user

    @property
    def is_personal(self) -> bool:
        """True if the daemon is known to be one person's, and not a team's."""
        return self.guest or bool(self.logins)

    def has_folder(self, loop: str) -> bool:
        folder = folder_name(loop)
        return folder is not None and (folder.user, folder.machine) == (self.user, self.machine)

    def owns(self, loop: str, owner: str | None) -> bool:
        """Once a person is named, their user name counts only on this machine, as others may share it."""
        return is_among(owner, self.logins or [self.user]) or (owner == self.user and self.has_folder(loop))

    def is_one_of(self, owners: Sequence[str], loop: str, owner: str | None) -> bool:
        """True if the loop's owner is listed. Any one name of this person stands for all of their names."""
        lists_me = any(is_among(name, owners) for name in (self.user, *self.logins))
        return is_among(owner, owners) or (lists_me and self.owns(loop, owner))


def is_among(name: str | None, names: Iterable[str]) -> bool:
    """Forges ignore the case of a login."""
    return name is not None and name.casefold() in map(str.casefold, names)


@lru_cache(maxsize=4096)
def forge_name(loop: str) -> ForgeName | None:
    """The parts of a forge loop's name. A commit not yet placed has neither number nor branch."""
    if not (match := _FORGE.fullmatch(loop)):
        return None
    repository, number, branch = match.groups()
    return ForgeName(repository, int(number) if number else None, None if branch == ANY_BRANCH else branch)


def without_case(address: str) -> str:
    """Forges take a repository's name in any letter case, though not a branch's."""
    repository, at, branch = address.partition("@")
    return repository.lower() + at + branch


@lru_cache(maxsize=4096)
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
