"""Builds loopwarden's events from what a forge reports, in the same way for every provider.

An event's id is made from what happened, not from the delivery's id. A redelivery, or a poll that finds the
same thing, is therefore a duplicate.
"""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, Protocol
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from loopwarden.errors import BadInput
from loopwarden.model.events import Check, CheckResult, Close, Comment, Commit, Event, Reopen, Review
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.outcomes import Dismissal, Status

MARKER = "<!-- loopwarden"
"""loopwarden's own comment starts with this."""
STATUS_NAME = "loopwarden"
MOST_TEXT = 20_000

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class SourceContext(NamedTuple):
    """The settings that a translation depends on."""

    own_labels: Collection[str] = ()
    """The labels that loopwarden itself sets."""
    has_token: bool = False


class RepositoryIdentity(NamedTuple):
    name: str
    id: int | None
    """The forge's id, which stays when the repository is renamed or transferred."""


class Lookup(Struct, tag="lookup"):
    """A request to read from the API what a delivery left out."""

    loop: str
    what: Literal["checks", "remarks"]
    sha: str = ""
    """Only a branch uses this. A pull request's head is read from the API."""


class LabelChange(Struct):
    """A pull request's labels have changed, and the delivery does not say which."""

    loop: str


Translated = Event | Dismissal | Lookup | LabelChange


class WebhookPayload(Protocol):
    """The body of one kind of delivery. Each provider has a table of these classes, by kind."""

    def translate(self, context: SourceContext, /) -> list[Translated]: ...


class WorkflowRun(NamedTuple):
    """The workflow run or pipeline that a check belongs to, as far as the forge says."""

    number: int | None = None
    workflow: str | None = None
    trigger: str | None = None

    def __repr__(self) -> str:
        """This text goes into the ids of stored events, so it must never change."""
        return f"Suite(number={self.number!r}, workflow={self.workflow!r}, trigger={self.trigger!r})"


_UNKNOWN_RUN = WorkflowRun()


class PullRequest(Struct, kw_only=True, frozen=True):
    repository: str
    number: int
    sha: str
    branch: str
    base: str
    author: str | None
    bot: bool
    title: str
    labels: tuple[str, ...]
    draft: bool
    url: str | None
    open: bool
    merged: bool
    updated: int
    assignees: tuple[str, ...] = ()
    """The people among the assignees."""

    @property
    def where(self) -> ForgeName:
        return ForgeName(self.repository, self.number)

    @property
    def loop(self) -> str:
        return str(self.where)

    def head_event(self, actor: str = "", previous: str | None = None) -> Commit:
        """``actor`` is who pushed the head. It is empty if that is not known."""
        details = digest(self.base, self.draft, sorted(self.labels), *self.assignees)
        return Commit(
            loop=self.loop,
            id=f"head:{self.sha}:{self.updated}:{details}",
            actor=actor,
            sha=self.sha,
            previous=previous,
            branch=self.branch,
            base=self.base,
            agent=True if self.bot else None,
            author=self.author,
            title=self.title[:500],
            labels=list(self.labels),
            draft=self.draft,
            url=self.url,
            bot=self.bot,
            assignees=list(self.assignees),
        )

    def close_event(self, actor: str = "") -> Close:
        key = f"close:{self.updated}:{self.merged}"
        return Close(loop=self.loop, id=key, actor=actor, merged=self.merged)

    def reopen_event(self, actor: str = "") -> Reopen:
        return Reopen(loop=self.loop, id=f"reopen:{self.updated}", actor=actor)

    def update_events(
        self, actor: str, labels: Collection[str], context: SourceContext, previous: str | None = None
    ) -> list[Translated]:
        """``actor`` is who pushed, if anyone. ``labels`` names the labels that changed, if only they did."""
        if labels and all(label in context.own_labels for label in labels):
            return [label_echo(self.loop)]
        if not self.open:
            return ignored(f"pull request {self.number} is closed")
        return [self.head_event(actor, previous)]


def ignored(reason: str) -> list[Translated]:
    return [Dismissal(status=Status.IGNORED, reason=reason)]


def unused(kind: str, action: str | None = None) -> list[Translated]:
    return ignored(f"{kind[:60]!r} events{f' with action {action[:60]!r}' if action else ''} are not used")


def label_echo(loop: str) -> Dismissal:
    return Dismissal(status=Status.ECHO, reason="loopwarden's own label came back", loop=loop, type="commit")


def repository_name(url: str, path: str | None = None) -> str:
    """Returns ``HOST/OWNER/REPO``, given the URL of a repository's page and its path on the forge."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadInput("the repository's address is not one") from None
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    # If the forge is served from a sub-path, the URL's path is longer than the repository's.
    url_path = parts.path.strip("/")
    name = f"{host}/{url_path if not path or url_path.endswith('/' + path) else path}"
    if forge_name(f"{name}#1") is None:
        raise BadInput(f"the repository {name[:100]!r} is not HOST/OWNER/REPO")
    return name


def fork_branch(fork: str | None, branch: str) -> str:
    """Returns ``OWNER:BRANCH``, so that a fork's ``main`` is never taken for the repository's own.

    ``fork`` is the fork's path, or None if the fork was deleted or cannot be read.
    """
    return f"{'ghost' if fork is None else fork.rpartition('/')[0]}:{branch}"


def push_events(repository: str, ref: str, before: str, sha: str, actor: str) -> list[Translated]:
    branch = ref.removeprefix("refs/heads/")
    if branch == ref:
        return ignored(f"{ref[:100]} is not a branch")
    loop, key = str(ForgeName(repository, branch=branch)), f"push:{before}:{sha}"
    if not sha.strip("0"):
        return [Close(loop=loop, id=before and f"deleted:{before}", actor=actor)]
    return [Commit(loop=loop, id=key, actor=actor, sha=sha, previous=before or None, branch=branch)]


def check_event(
    where: ForgeName,
    sha: str,
    name: str,
    result: CheckResult,
    *,
    run: int | None,
    job: int | str | None = None,
    url: str | None = None,
    suite: WorkflowRun = _UNKNOWN_RUN,
    summary: bool = False,
    actor: str = "",
) -> Check:
    """``run`` must rise with each newer run of one check. ``summary`` marks a whole workflow's result."""
    return Check(
        loop=str(where),
        id=f"check:{digest(sha, name, summary, suite)}:{run}:{result}",
        actor=actor,
        name=name[:500],
        result=result,
        sha=sha,
        run=run,
        job=None if job is None else str(job),
        url=url if url and len(url) < 2000 and re.fullmatch(r"https?://\S+", url) else None,
        suite=suite.number,
        workflow=suite.workflow[:200] if suite.workflow else None,
        trigger=suite.trigger[:200] if suite.trigger else None,
        summary=summary,
    )


def amended(check: Check, **fields: Any) -> Check:
    """Adds facts to a check. Its id changes too, so that it is no duplicate of the plain check."""
    return replace(check, id=f"{check.id}:{'+'.join(fields)}", **fields)


def comment_event(loop: str, key: str, author: str, bot: bool, body: str, place: str = "") -> Comment:
    """``place`` is the file and line that the comment is about."""
    text, thread = f"{place}: {body}" if place else body, place[-200:] or None
    return Comment(loop=loop, id=key, actor=author, bot=bot, body=text[:MOST_TEXT], thread=thread)


def dismiss_changed_comment(loop: str, body: str, action: str) -> list[Translated]:
    if MARKER not in body:
        return ignored(f"a comment was {action[:60]}; only new comments count")
    reason = "loopwarden's own comment came back"
    return [Dismissal(status=Status.ECHO, reason=reason, loop=loop, type="comment")]


def review_event(
    loop: str, sha: str, author: str, bot: bool, state: str, body: str
) -> Review | Comment | None:
    """The id is made from the review's content, since Gitea's and GitLab's deliveries give it none."""
    body = body.strip()[:MOST_TEXT]
    key = f"review:{digest(author, sha, state, body)}"
    if state == "approved":
        return Review(loop=loop, id=key, actor=author, result="approved", sha=sha)
    if state == "changes_requested":
        return Review(loop=loop, id=key, actor=author, result="changes_requested", sha=sha, findings=body)
    return comment_event(loop, key, author, bot, body) if state == "commented" and body else None


def epoch_seconds(text: str | None) -> int:
    """Reads a time in any of the forms that forges write. A missing or unreadable time gives 0."""
    try:
        time = datetime.fromisoformat((text or "").replace(" UTC", "Z"))
        return max(0, int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()))
    except (ValueError, OverflowError):
        return 0


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
