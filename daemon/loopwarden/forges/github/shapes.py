"""What is GitHub's own, in deliveries and in its API."""

import re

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

    def as_check(self, where: ForgeName, actor: str = "") -> Check:
        result = hub.result_of(self.status, self.conclusion)
        # An Actions job is also a check run with the same id. Another app's report is all the log it has.
        job = self.id if self.app is None or self.app.slug == ACTIONS else None
        said = (self.output.title, self.output.summary, self.output.text) if self.output else ()
        output = "\n".join(filter(None, said)) if job is None and result == "fail" else ""
        return facts.checked(
            where,
            self.head_sha,
            self.name,
            result,
            run=self.id,
            job=job,
            url=self.html_url,
            actor=actor,
            output=output,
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
