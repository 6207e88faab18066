"""GitLab's JSON objects, as its API and its webhooks send them. Other fields are skipped."""

import re
from collections.abc import Iterable
from html import escape
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.evidence.noise import plain
from loopwarden.evidence.tamper.configuration import is_configuration
from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.forges import translation
from loopwarden.forges.providers import Revision
from loopwarden.forges.translation import PullRequest, WorkflowRun, check_event
from loopwarden.forges.transport import ForgeRefused
from loopwarden.model.events import Check, CheckResult, Comment
from loopwarden.model.names import ForgeName

_BOT = re.compile(r"(?:project|group)_\d+_bot\w*|service_account_\w+")
"""GitLab gives these names to the users behind access tokens and service accounts."""
_NO_VERDICT = ("canceled", "canceling", "skipped", "manual", "scheduled")


def result_of(status: str) -> CheckResult:
    if status in _NO_VERDICT:
        return "cancelled"
    return "pass" if status == "success" else "fail" if status == "failed" else "pending"


class User(Struct, frozen=True):
    username: str = ""
    id: int | None = None

    @property
    def bot(self) -> bool:
        return bool(_BOT.fullmatch(self.username))


NOBODY = User()


class Member(Struct):
    username: str
    access_level: int


class Project(Struct):
    web_url: str
    path_with_namespace: str
    id: int | None = None


class Pipeline(Struct):
    id: int
    sha: str = ""
    project_id: int | None = None
    status: str = ""
    finished_at: str | None = None
    web_url: str | None = None
    yaml_errors: str | None = None
    user: User | None = None


class BaseMergeRequest(Struct, kw_only=True):
    """The fields of a merge request that the API and the webhooks spell alike."""

    iid: int
    source_branch: str
    target_branch: str
    state: str = "opened"
    title: str = ""
    draft: bool = False
    updated_at: str | None = None
    source_project_id: int | None = None
    target_project_id: int | None = None

    @property
    def from_fork(self) -> bool:
        return self.source_project_id != self.target_project_id

    def as_pull(
        self,
        repository: str,
        sha: str,
        author: User,
        labels: Iterable[str],
        url: str | None,
        fork: str | None,
        assignees: Iterable[User] = (),
    ) -> PullRequest:
        return PullRequest(
            repository=repository,
            number=self.iid,
            sha=sha,
            branch=translation.fork_branch(fork, self.source_branch)
            if self.from_fork
            else self.source_branch,
            base=self.target_branch,
            author=author.username or None,
            bot=author.bot,
            title=self.title,
            labels=tuple(labels),
            draft=self.draft,
            url=url,
            open=self.state in ("opened", "reopened", "locked"),
            merged=self.state == "merged",
            updated=translation.epoch_seconds(self.updated_at),
            assignees=tuple(each.username for each in assignees if each.username and not each.bot),
        )


class MergeRequest(BaseMergeRequest, kw_only=True):
    sha: str | None = None
    author: User | None = None
    labels: list[str] = []
    web_url: str | None = None
    head_pipeline: Pipeline | None = None
    assignees: list[User] | None = None


class Commit(Struct):
    id: str
    parent_ids: list[str] | None = None
    authored_date: str | None = None

    def as_revision(self) -> Revision:
        return Revision(
            self.id, self.parent_ids or [], authored=translation.epoch_seconds(self.authored_date)
        )


class Branch(Struct):
    commit: Commit


class Job(Struct):
    id: int
    name: str
    status: str
    allow_failure: bool = False

    @property
    def result(self) -> CheckResult:
        return "cancelled" if self.allow_failure and self.status == "failed" else result_of(self.status)

    def in_pipeline(self, pipeline_status: str) -> Self:
        """Jobs that follow a manual or delayed job stay ``created``. They must not count as pending."""
        blocked = self.status == "created" and pipeline_status in ("manual", "scheduled")
        return replace(self, status=pipeline_status) if blocked else self

    def as_check(
        self, where: ForgeName, sha: str, project_url: str, suite: WorkflowRun, actor: str = ""
    ) -> Check:
        job, url = self.id, f"{project_url}/-/jobs/{self.id}"
        return check_event(
            where, sha, self.name, self.result, run=job, job=job, url=url, suite=suite, actor=actor
        )


class CommitStatus(Job):
    """The API lists GitLab's own jobs together with the statuses that other systems post."""

    target_url: str | None = None
    pipeline_id: int | None = None

    @property
    def is_external(self) -> bool:
        """One of GitLab's own jobs has no URL here, or the URL of its own page."""
        own = (f"/builds/{self.id}", f"/-/jobs/{self.id}")
        return bool(self.target_url and not self.target_url.endswith(own))


class TriggerJob(Job):
    """A job that only starts another pipeline. It has no log."""

    downstream_pipeline: Pipeline | None = None
    failure_reason: str | None = None


class JobDetails(Struct):
    name: str
    pipeline: Pipeline


class DiffPosition(Struct):
    new_path: str | None = None
    new_line: int | None = None


class BaseNote(Struct, kw_only=True):
    """The fields of a comment that the API and the webhooks spell alike."""

    id: int
    system: bool = False
    position: DiffPosition | None = None

    def as_event(self, loop: str, user: User, body: str) -> Comment:
        position = self.position or DiffPosition()
        place = ":".join(str(part) for part in (position.new_path, position.new_line) if part)
        return translation.comment_event(loop, f"comment:{self.id}", user.username, user.bot, body, place)


class Note(BaseNote, kw_only=True):
    body: str = ""
    author: User | None = None
    created_at: str | None = None


class ChangedFile(Struct):
    old_path: str
    new_path: str
    diff: str = ""
    new_file: bool = False
    deleted_file: bool = False
    too_large: bool = False
    collapsed: bool = False

    def as_text(self) -> str:
        left_out = not self.diff and (self.too_large or self.collapsed)
        if left_out and (is_run_by_name(self.new_path) or is_configuration(self.new_path)):
            raise ForgeRefused(f"GitLab finds the change to {self.new_path} too large to show")
        old = "/dev/null" if self.new_file else f"a/{self.old_path}"
        new = "/dev/null" if self.deleted_file else f"b/{self.new_path}"
        return f"diff --git a/{self.old_path} b/{self.new_path}\n--- {old}\n+++ {new}\n{self.diff}"


class Comparison(Struct):
    diffs: list[ChangedFile]
    compare_timeout: bool = False


class ReportCase(Struct):
    status: str
    name: str = ""
    classname: str | None = None
    system_output: object = None
    """GitLab documents a string, but sends a list for several failures and an object for an empty one."""

    def as_xml(self) -> str:
        output = plain(_failure_text(self.system_output)).strip()
        failure = f'<failure message="{escape(output.partition(chr(10))[0])}">{escape(output)}</failure>'
        names = f'classname="{escape(self.classname or "")}" name="{escape(self.name)}"'
        return f"<testcase {names}>{failure}</testcase>"


def _failure_text(output: object) -> str:
    if isinstance(output, list):
        return "\n".join(map(_failure_text, output))
    if isinstance(output, dict):
        return _failure_text(output.get("message") or output.get("type"))
    return output if isinstance(output, str) else ""


class ReportSuite(Struct):
    name: str
    test_cases: list[ReportCase] = []


class PipelineReport(Struct):
    test_suites: list[ReportSuite] = []
