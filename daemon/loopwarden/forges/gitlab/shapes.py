"""What GitLab's deliveries and its API have in common."""

import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.forges import facts
from loopwarden.model.events import Check, CheckResult, Comment
from loopwarden.model.names import ForgeName

_BOT = re.compile(r"(?:project|group)_\d+_bot\w*|service_account_\w+")
_NO_VERDICT = ("canceled", "canceling", "skipped", "manual", "scheduled")


class User(Struct, frozen=True):
    username: str = ""
    id: int | None = None

    @property
    def bot(self) -> bool:
        """The names that GitLab gives to the users behind access tokens and service accounts."""
        return bool(_BOT.fullmatch(self.username))


NOBODY = User()


class Job(Struct):
    id: int
    name: str
    status: str
    allow_failure: bool = False

    @property
    def result(self) -> CheckResult:
        return "cancelled" if self.allow_failure and self.status == "failed" else result_of(self.status)

    def within(self, pipeline_status: str) -> Self:
        """Behind a manual or a delayed job the others stay ``created``, and nobody waits for them."""
        held = self.status == "created" and pipeline_status in ("manual", "scheduled")
        return replace(self, status=pipeline_status) if held else self

    def as_check(
        self, where: ForgeName, sha: str, project_url: str, suite: facts.Suite, actor: str = ""
    ) -> Check:
        url = f"{project_url}/-/jobs/{self.id}"
        return facts.checked(
            where, sha, self.name, self.result, run=self.id, job=self.id, url=url, suite=suite, actor=actor
        )


class Position(Struct):
    new_path: str | None = None
    new_line: int | None = None


def result_of(status: str) -> CheckResult:
    if status in _NO_VERDICT:
        return "cancelled"
    return "pass" if status == "success" else "fail" if status == "failed" else "pending"


def note(loop: str, number: int, user: User, body: str, position: Position | None) -> Comment:
    place = ":".join(str(each) for each in (position.new_path, position.new_line) if each) if position else ""
    return facts.commented(loop, f"comment:{number}", user.username, user.bot, body, place)
