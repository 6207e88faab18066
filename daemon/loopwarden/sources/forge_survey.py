"""One look at a pull request or a branch: what the forge says now that it had not said before."""

import time
from collections.abc import Collection

from msgspec import Struct

from loopwarden.engine.runtime import Runtime
from loopwarden.forges.api import Api
from loopwarden.forges.facts import Pull, digest
from loopwarden.model.events import Check, Commit, Event
from loopwarden.model.names import ForgeName
from loopwarden.model.outcomes import Outcome, Status, Verdict
from loopwarden.sources.forge_intake import context_of, screened

_MOST_MISSED_HEADS = 20


class PolledPull(Struct, omit_defaults=True):
    """What the last look found, so that the next does not send it again."""

    head: str = ""
    updated: int = 0
    checks: list[str] = []
    remarks: list[str] = []
    left_out: bool = False
    """A filter leaves it out, so it is not read again until it changes."""


class PullSurvey:
    def __init__(self, runtime: Runtime, name: str, api: Api) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self._own_labels = context_of(runtime.settings, name).own_labels

    async def branch(self, where: ForgeName, seen: PolledPull) -> PolledPull:
        assert where.branch is not None
        sha = await self._api.tip(where.repository, where.branch)
        checks = await self._checks(where, sha)
        events: list[Event] = [check for check in checks if check.id not in seen.checks]
        if sha != seen.head:
            events.insert(
                0, Commit(loop=str(where), id=f"push:{seen.head}:{sha}", sha=sha, branch=where.branch)
            )
        await self._submit(events)
        return PolledPull(sha, checks=[check.id for check in checks])

    async def pull(
        self, pull: Pull, seen: PolledPull, remarks_since: float, settled: bool = False
    ) -> PolledPull:
        """``settled``: the last look came well after ``updated``, so it missed nothing of that second."""
        where, loop = ForgeName(pull.repository, pull.number), await self._runtime.archive.loop(pull.loop)
        known, closed = (loop.head, loop.standing.verdict is Verdict.DONE) if loop else (None, False)
        if pull.open and seen.left_out and seen.head == self._outline(pull):
            return seen
        if (known and known != pull.sha) or (closed and pull.open):
            # A delivery may have overtaken the list that this came from.
            pull = await self._api.pull(where)
        if closed and not pull.open:
            return PolledPull(updated=pull.updated)
        events: list[Event] = [pull.reopening()] if closed else []
        head, commit = self._outline(pull), pull.head()
        if known and known != pull.sha:
            # The rules are slow to believe in a force-push back, so it is said anew until they do.
            commit.id += f":{int(time.time())}"
            events += [*await self._missed_heads(pull, known), commit]
        elif head != seen.head:
            events.append(commit)
        checks = await self._checks(where, pull.sha)
        events += [check for check in checks if check.id not in seen.checks]
        remarks = seen.remarks
        if pull.updated != seen.updated or not settled:
            said = sorted(await self._api.remarks(pull), key=lambda each: each.created)
            recent = [each for each in said if each.created >= remarks_since]
            events += [each.event for each in recent if each.key not in seen.remarks]
            remarks = [each.key for each in recent]
        outcomes = await self._submit(events if pull.open else [*events, pull.closing()])
        if any(each.event == commit.id and each.status is Status.IGNORED for each in outcomes):
            return PolledPull(head, pull.updated, left_out=True)
        return PolledPull(head, pull.updated, [check.id for check in checks], remarks)

    def _outline(self, pull: Pull) -> str:
        return digest(pull.sha, pull.base, pull.draft, sorted(set(pull.labels) - set(self._own_labels)))

    async def _missed_heads(self, pull: Pull, known: str) -> list[Event]:
        """The end of the last known head, and each commit since that was checked, and so was once a head."""
        where = ForgeName(pull.repository, pull.number)
        shas = [each.sha for each in await self._api.revisions(where)]
        between = shas[shas.index(known) + 1 : shas.index(pull.sha)] if {known, pull.sha} <= set(shas) else []
        events: list[Event] = []
        for sha in [known, *between[-_MOST_MISSED_HEADS:]]:
            ended = [check for check in await self._checks(where, sha) if check.result != "pending"]
            if ended and sha != known:
                head = pull.head()
                head.id, head.sha = f"head:{sha}:missed", sha
                events.append(head)
            events += ended
        return events

    async def _checks(self, where: ForgeName, sha: str) -> list[Check]:
        """Passes come last, so that the first of them cannot make a head look green."""
        checks = await self._api.checks(where, sha)
        return sorted(checks, key=lambda check: (check.result != "pending", check.result == "pass"))

    async def _submit(self, events: Collection[Event]) -> list[Outcome]:
        if not events:
            return []
        return await self._runtime.engine.submit(*await screened(self._runtime, "poll", self._name, events))
