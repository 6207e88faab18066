"""What is GitHub's own, in deliveries and in its API."""

import re
from collections.abc import Iterable

from msgspec import Struct

from loopwarden.forges import facts, hub
from loopwarden.model.events import Check, Comment, Review
from loopwarden.model.names import ForgeName

ACTIONS = "github-actions"
QUEUE_BRANCH = re.compile(r"gh-readonly-queue/.+/pr-([0-9]{1,18})-[0-9a-f]+$")


class App(Struct):
    name: str = ""
    slug: str = ""


class Link(Struct):
    """A pull request that a result bears on."""

    number: int
    base: hub.Side


class Suite(Struct):
    head_branch: str | None = None


class Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class CheckRun(Struct):
    id: int
    name: str
    head_sha: str
    status: str
    conclusion: str | None = None
    html_url: str | None = None
    output: Output | None = None
    app: App | None = None
    check_suite: Suite | None = None
    pull_requests: list[Link] | None = None

    def as_check(self, where: ForgeName, actor: str = "", suites: Iterable[facts.Suite] = ()) -> Check:
        result = hub.result_of(self.status, self.conclusion)
        # An Actions job is also a check run with the same id. Another app's report is all the log it has.
        job = self.id if self.app is None or self.app.slug == ACTIONS else None
        said = (self.output.title, self.output.summary, self.output.text) if self.output else ()
        output = "\n".join(filter(None, said)) if job is None and result == "fail" else ""
        number = hub.run_in(self.html_url)
        return facts.checked(
            where,
            self.head_sha,
            self.name,
            result,
            run=self.id,
            job=job,
            url=self.html_url,
            suite=next((each for each in suites if each.number == number), facts.Suite(number)),
            actor=actor,
            output=output,
        )


class Job(Struct):
    id: int
    name: str
    head_sha: str
    status: str
    conclusion: str | None = None
    html_url: str | None = None
    head_branch: str | None = None
    workflow_name: str | None = None

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        # The run is read from the address, since that is all that the job's check run has of it.
        suite = facts.Suite(hub.run_in(self.html_url), self.workflow_name)
        result = hub.result_of(self.status, self.conclusion)
        return facts.checked(
            where,
            self.head_sha,
            self.name,
            result,
            run=self.id,
            job=self.id,
            url=self.html_url,
            suite=suite,
            actor=actor,
        )


class Run(Struct):
    id: int
    head_sha: str
    status: str
    name: str | None = None
    event: str | None = None
    conclusion: str | None = None
    run_attempt: int = 1
    html_url: str | None = None
    head_branch: str | None = None
    head_repository: hub.Home | None = None
    pull_requests: list[Link] | None = None

    @property
    def suite(self) -> facts.Suite:
        return facts.Suite(self.id, self.name, self.event)

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        result, run = hub.result_of(self.status, self.conclusion), hub.attempt_of(self.id, self.run_attempt)
        name = self.name or "workflow"
        return facts.checked(
            where,
            self.head_sha,
            name,
            result,
            run=run,
            url=self.html_url,
            suite=self.suite,
            summary=True,
            actor=actor,
        )


class PullReview(Struct):
    id: int
    state: str
    body: str | None = None
    user: hub.User | None = None
    commit_id: str | None = None
    submitted_at: str | None = None

    def as_event(self, pull: facts.Pull) -> Review | Comment | None:
        user, sha = self.user or hub.NOBODY, self.commit_id or pull.sha
        return facts.reviewed(pull.loop, sha, user.login, user.bot, self.state.lower(), self.body or "")
