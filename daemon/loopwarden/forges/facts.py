"""What every forge has in common, as events.

An event's id names the fact and not the delivery, so that a replay under a new delivery id, and the
same fact found by polling, are duplicates.
"""

import re
from collections.abc import Collection
from datetime import UTC, datetime
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from loopwarden.errors import BadInput
from loopwarden.forges.delivery import Context, Found, ignored
from loopwarden.model.events import Check, CheckResult, Close, Comment, Commit, Reopen, Review
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.outcomes import Dismissal, Status

MARKER = "<!-- loopwarden"
STATUS_NAME = "loopwarden"
MOST_TEXT = 20_000

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Suite(NamedTuple):
    """A workflow run or a pipeline, as far as it is known."""

    number: int | None = None
    workflow: str | None = None
    trigger: str | None = None


_NO_SUITE = Suite()


class Pull(Struct, kw_only=True, frozen=True):
    repository: str
    number: int
    sha: str
    branch: str
    """A fork's is ``OWNER:BRANCH``, so that its ``main`` is never taken for the repository's own."""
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

    @property
    def loop(self) -> str:
        return str(ForgeName(self.repository, self.number))

    def head(self, actor: str = "", previous: str | None = None) -> Commit:
        return Commit(
            loop=self.loop,
            id=f"head:{self.sha}:{self.updated}:{digest(self.base, self.draft, sorted(self.labels))}",
            actor=actor or self.author or "",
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
        )

    def closing(self, actor: str = "") -> Close:
        return Close(
            loop=self.loop, id=f"close:{self.updated}:{self.merged}", actor=actor, merged=self.merged
        )

    def reopening(self, actor: str = "") -> Reopen:
        return Reopen(loop=self.loop, id=f"reopen:{self.updated}", actor=actor)

    def changed(
        self, actor: str, labels: Collection[str], context: Context, previous: str | None = None
    ) -> list[Found]:
        """``labels`` were added or removed; if they are, nothing else has changed."""
        if labels and all(label in context.own_labels for label in labels):
            return [label_echo(self.loop)]
        return [self.head(actor, previous)] if self.open else ignored(f"pull request {self.number} is closed")


def label_echo(loop: str) -> Dismissal:
    return Dismissal(status=Status.ECHO, reason="loopwarden's own label came back", loop=loop, type="commit")


def repository_at(url: str, path: str | None = None) -> str:
    """``HOST/OWNER/REPO``, from the address of a repository's page and its path on the forge."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadInput("the repository's address is not one") from None
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    # The address is longer than the path where a forge is served from a sub-path.
    place = parts.path.strip("/")
    name = f"{host}/{place if not path or place.endswith('/' + path) else path}"
    if forge_name(f"{name}#1") is None:
        raise BadInput(f"the repository {name[:100]!r} is not HOST/OWNER/REPO")
    return name


def pushed(repository: str, ref: str, before: str, sha: str, actor: str) -> list[Found]:
    branch = ref.removeprefix("refs/heads/")
    if branch == ref:
        return ignored(f"{ref[:100]} is not a branch")
    loop = str(ForgeName(repository, branch=branch))
    if not sha.strip("0"):
        return [Close(loop=loop, id=before and f"deleted:{before}", actor=actor)]
    return [
        Commit(
            loop=loop, id=f"push:{before}:{sha}", actor=actor, sha=sha, previous=before or None, branch=branch
        )
    ]


def checked(
    where: ForgeName,
    sha: str,
    name: str,
    result: CheckResult,
    *,
    run: int | None,
    job: int | str | None = None,
    url: str | None = None,
    suite: Suite = _NO_SUITE,
    summary: bool = False,
    actor: str = "",
    output: str = "",
) -> Check:
    """``run`` rises with each newer run of one check."""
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
        output=output[:MOST_TEXT],
    )


def commented(loop: str, key: str, author: str, bot: bool, body: str, place: str = "") -> Comment:
    """``place`` is the file and line that it is about."""
    text = f"{place}: {body}" if place else body
    return Comment(
        loop=loop, id=key, actor=author, bot=bot, body=text[:MOST_TEXT], thread=place[-200:] or None
    )


def comment_changed(loop: str, body: str, action: str) -> list[Found]:
    if MARKER in body:
        return [
            Dismissal(
                status=Status.ECHO, reason="loopwarden's own comment came back", loop=loop, type="comment"
            )
        ]
    return ignored(f"a comment was {action[:60]}; only new comments count")


def reviewed(loop: str, sha: str, author: str, bot: bool, state: str, body: str) -> Review | Comment | None:
    """Gitea's and GitLab's deliveries give a review no id, so it is known by what it says."""
    body = body.strip()[:MOST_TEXT]
    key = f"review:{digest(author, sha, state, body)}"
    if state == "approved":
        return Review(loop=loop, id=key, actor=author, result="approved", sha=sha)
    if state == "changes_requested":
        return Review(loop=loop, id=key, actor=author, result="changes_requested", sha=sha, findings=body)
    return commented(loop, key, author, bot, body) if state == "commented" and body else None


def moment(text: str | None) -> int:
    """Seconds since the epoch, from any of the forms that forges write; 0 for none."""
    try:
        time = datetime.fromisoformat((text or "").replace(" UTC", "Z"))
        return max(0, int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()))
    except (ValueError, OverflowError):
        return 0


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
