"""Asks each forge at intervals: for news of its repositories, and whether it still accepts the token.

Polling serves a daemon that has no public address, or that missed some deliveries.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct, field

from loopwarden.engine.consumers import release_lease
from loopwarden.engine.documents import Collection
from loopwarden.engine.runtime import Runtime
from loopwarden.errors import BadInput
from loopwarden.forges.intake import context_of, prepare_events
from loopwarden.forges.providers import ForgeApi, open_api
from loopwarden.forges.renames import moved_home, note_identity
from loopwarden.forges.translation import PullRequest, digest
from loopwarden.forges.transport import ForgeBusy, ForgeRefused, NoAccess
from loopwarden.model.events import Check, Commit, Event, Sender
from loopwarden.model.names import ForgeName, forge_name
from loopwarden.model.outcomes import Outcome, Status, Verdict
from loopwarden.tracking.forge.selection import unwatched

_CLOCK_SLACK = 300.0
_SETTLED_SECONDS = 30.0
_DRAFT_SECONDS = 86400.0
"""A review's comments carry the time of their drafting, which may be this long before they appear."""
_MOST_MISSED_HEADS = 20
_FIRST_CHECK_SECONDS = 5.0


class LastPoll(Struct, omit_defaults=True):
    """What the last poll found of one pull request or branch. The next poll does not submit that again."""

    head: str = ""
    """A branch's tip, or a digest of a pull request's head, base, draft flag and labels."""
    updated: int = 0
    checks: list[str] = []
    remarks: list[str] = []
    filtered_out: bool = field(default=False, name="left_out")
    """A filter excludes this pull request, so it is not read again until it changes."""


class PollCursor(Struct):
    """How far a repository has been read. It is stored, so that a restarted daemon catches up from here."""

    first_poll: int = field(name="began")
    last_poll: float = field(name="looked")
    loops: dict[str, LastPoll] = field(default_factory=dict, name="seen")


def start(runtime: Runtime) -> None:
    for name, source in runtime.settings.webhooks.items():
        if source.poll and (api := open_api(source)):
            runtime.spawn(f"poll:{name}", Poller(runtime, name, api).run, vital=False)
        if source.has_credentials and (api := open_api(source)):
            runtime.expect(f"token:{name}")
            runtime.spawn(f"token:{name}", partial(_check_token, runtime, name, api), vital=False)


async def _check_token(runtime: Runtime, name: str, api: ForgeApi) -> None:
    """Without this check, a dead token would only make logs and diffs go missing."""
    settings = runtime.settings
    # At this rate a dead token is found before the parts that need it send health notices of their own.
    interval = settings.notify.health_after / 2
    users = (f"poll:{name}", *(f"sink:{key}" for key, sink in settings.sinks.items() if sink.kind == "forge"))
    mend = f"Put a new `token` under [webhooks.{name}], then run `loopwarden config reload`."
    fault = ""
    try:
        await asyncio.sleep(min(_FIRST_CHECK_SECONDS, interval))
        while True:
            try:
                await api.login()
                fault = ""
            except ForgeBusy:
                await asyncio.sleep(interval)
                continue
            except NoAccess as error:
                fault = str(error)
                mend = f"{error.mend}. After a change to [webhooks.{name}], run `loopwarden config reload`."
            except ForgeRefused as error:
                # An app's token, or one with narrow scopes, works even though it may not read its user.
                if error.status == 401:
                    fault = f"the token has expired or was revoked: {error}"
            runtime.report(f"token:{name}", not fault, fault, False, mend=mend, explains=users)
            await asyncio.sleep(interval)
    finally:
        await api.close()


class Poller:
    """Polls all the repositories of one source."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi) -> None:
        self._runtime = runtime
        self._name = f"poll:{name}"
        self._source_name = name
        self._source = runtime.settings.webhooks[name]
        self._api = api
        self._loops = LoopPoller(runtime, name, api)
        self._cursors = Collection(runtime.store, self._name, PollCursor, runtime.settings.retention.loops)

    async def run(self) -> None:
        store, site, every = self._runtime.store, self._runtime.site, self._source.poll_every
        try:
            while True:
                # The lease only saves requests. A second poller would do no harm: its events are duplicates.
                retry_after = await self.round() if await store.lease(self._name, site, 2 * every + 30) else 0
                await asyncio.sleep(max(every, retry_after))
        finally:
            await self._api.close()
            await release_lease(store, self._name, site)

    async def round(self) -> float:
        """Polls every repository once, and returns how many seconds the forge has asked us to wait."""
        errors, retry_after = [], 0.0
        for path in self._source.poll:
            try:
                errors += await self._poll_repository(path)
            except (ForgeBusy, ForgeRefused, BadInput) as error:
                errors.append(f"{path}: {error}")
                if isinstance(error, ForgeBusy) and error.whole_source:
                    retry_after = max(retry_after, error.retry_after)
        self._runtime.report(self._name, not errors, "; ".join(errors[:3]), vital=False)
        return retry_after

    async def _poll_repository(self, path: str) -> list[str]:
        """Returns an error for each branch or pull request that was refused. The others are still read."""
        identity = await self._api.identity(path)
        repository, now = identity.name, time.time()
        home = self._loops.homes[repository] = await note_identity(self._runtime, self._source_name, identity)
        if unwatched(
            self._runtime.settings.rules.forge, home, *await self._runtime.reader.repository_names(home)
        ):
            return []
        cursor = await self._cursors.get(path) or PollCursor(int(now), now)
        if (clock_set_back := cursor.last_poll - now) > _CLOCK_SLACK:
            cursor.last_poll = now - clock_set_back
            cursor.first_poll = min(cursor.first_poll, int(now))
        loops, errors = cursor.loops, []
        try:
            pulls = await self._api.pulls(repository, max(cursor.first_poll, cursor.last_poll - _CLOCK_SLACK))
            # Bases come first, since what fails there is not held against a pull request.
            names = {*self._source.poll_branches, *(pull.base for pull in pulls if pull.open)}
            branches = [ForgeName(repository, branch=name) for name in sorted(names)]
            for branch in branches:
                try:
                    loops[str(branch)] = await self._loops.branch(branch, loops.get(str(branch), LastPoll()))
                except ForgeRefused as error:
                    errors.append(f"{branch}: {error}")
            since = max(cursor.first_poll, cursor.last_poll - _DRAFT_SECONDS)
            for pull in pulls:
                last = loops.get(pull.loop, LastPoll())
                settled = cursor.last_poll > pull.updated + _SETTLED_SECONDS
                try:
                    if pull.open or last.updated != pull.updated or not settled:
                        loops[pull.loop] = await self._loops.pull(pull, last, since, settled)
                except ForgeRefused as error:
                    errors.append(f"{pull.loop}: {error}")
            queued = await self._loops.merge_queue(repository, loops)
            current = {*queued, *map(str, branches), *(pull.loop for pull in pulls)}
            cursor.loops, cursor.last_poll = {name: loops[name] for name in loops.keys() & current}, now
        finally:
            await self._cursors.put(path, cursor)
        return errors


class LoopPoller:
    """Polls one branch or pull request, and submits what is new since the last poll."""

    def __init__(self, runtime: Runtime, name: str, api: ForgeApi) -> None:
        self._runtime = runtime
        self._name = name
        self._api = api
        self.homes: dict[str, str] = {}
        """The name that each repository's loops have, by its current name."""
        self._own_labels = set(context_of(runtime.settings, name).own_labels)

    async def branch(self, where: ForgeName, last: LastPoll) -> LastPoll:
        assert where.branch is not None
        sha = await self._api.tip(where.repository, where.branch)
        checks = await self._checks(where, sha)
        push = Commit(loop=str(where), id=f"push:{last.head}:{sha}", sha=sha, branch=where.branch)
        new_checks = [check for check in checks if check.id not in last.checks]
        await self._submit(new_checks if sha == last.head else [push, *new_checks])
        return LastPoll(sha, checks=[check.id for check in checks])

    async def merge_queue(self, repository: str, polls: dict[str, LastPoll]) -> list[str]:
        """Reports each new commit of the queue, so that it gets its status. Returns the queue's branches."""
        commits = []
        if any(sink.kind == "forge" for sink in self._runtime.settings.sinks.values()):
            with suppress(ForgeRefused):
                for sha, branch in (await self._api.merge_queue(repository)).items():
                    loop = str(ForgeName(repository, branch=branch))
                    commits.append(Commit(loop=loop, id=f"queued:{sha}", sha=sha, branch=branch))
        await self._submit([each for each in commits if polls.get(each.loop, LastPoll()).head != each.sha])
        polls |= {each.loop: LastPoll(each.sha) for each in commits}
        return [each.loop for each in commits]

    async def pull(
        self, pull: PullRequest, last: LastPoll, remarks_since: float, settled: bool = False
    ) -> LastPoll:
        """``settled`` says that the last poll came well after ``pull.updated``.

        Forges give that time in whole seconds, so an earlier poll may have missed a comment of that second.
        """
        loop = await self._runtime.reader.loop(str(pull.where._replace(repository=self._home_of(pull.loop))))
        known, closed = (loop.head, loop.standing.verdict is Verdict.DONE) if loop else (None, False)
        if pull.open and last.filtered_out and last.head == self._head_digest(pull):
            return last
        if (known and known != pull.sha) or (closed and pull.open):
            # A webhook may have reported something newer than the list that ``pull`` came from.
            pull = await self._api.pull(pull.where)
        if closed and not pull.open:
            return LastPoll(updated=pull.updated)
        events: list[Event] = [pull.reopen_event()] if closed else []
        head, commit = self._head_digest(pull), pull.head_event()
        if known and known != pull.sha:
            # The rules first take a force-push back to an old head for a late event. A fresh id on each
            # poll repeats the commit until they accept it.
            commit.id += f":{int(time.time())}"
            events += [*await self._missed_heads(pull, known), commit]
        elif head != last.head:
            events.append(commit)
        if known != pull.sha:
            with suppress(ForgeRefused):
                commit.actor = await self._api.pusher(pull.where, pull.sha)
        checks = await self._checks(pull.where, pull.sha)
        events += [check for check in checks if check.id not in last.checks]
        remark_keys = last.remarks
        if pull.updated != last.updated or not settled:
            remarks = sorted(await self._api.remarks(pull), key=lambda each: each.created)
            recent = [each for each in remarks if each.created >= remarks_since]
            events += [each.event for each in recent if each.key not in last.remarks]
            remark_keys = [each.key for each in recent]
        outcomes = await self._submit(events if pull.open else [*events, pull.close_event()])
        if any(each.event == commit.id and each.status is Status.IGNORED for each in outcomes):
            return LastPoll(head, pull.updated, filtered_out=True)
        return LastPoll(head, pull.updated, [check.id for check in checks], remark_keys)

    def _home_of(self, loop: str) -> str:
        repository = where.repository if (where := forge_name(loop)) else ""
        return self.homes.get(repository, repository)

    def _head_digest(self, pull: PullRequest) -> str:
        return digest(
            pull.sha, pull.base, pull.draft, sorted(set(pull.labels) - self._own_labels), *pull.assignees
        )

    async def _missed_heads(self, pull: PullRequest, known: str) -> list[Event]:
        """Returns the results of the last known head, then each head that came and went between two polls.

        A commit was once a head if it has a finished check.
        """
        pushers = {each.sha: each.pusher for each in await self._api.revisions(pull.where)}
        shas = list(pushers)
        between = shas[shas.index(known) + 1 : shas.index(pull.sha)] if {known, pull.sha} <= set(shas) else []
        events: list[Event] = []
        for sha in [known, *between[-_MOST_MISSED_HEADS:]]:
            finished = [check for check in await self._checks(pull.where, sha) if check.result != "pending"]
            if finished and sha != known:
                head = pull.head_event(pushers[sha])
                head.id, head.sha = f"head:{sha}:missed", sha
                events.append(head)
            events += finished
        return events

    async def _checks(self, where: ForgeName, sha: str) -> list[Check]:
        """Passes are sorted last, so that a head does not look green before its other checks arrive."""
        checks = await self._api.checks(where, sha)
        return sorted(checks, key=lambda check: (check.result != "pending", check.result == "pass"))

    async def _submit(self, events: Sequence[Event]) -> list[Outcome]:
        at_home = moved_home(events, self._home_of(events[0].loop)) if events else []
        prepared = await prepare_events(self._runtime, Sender.POLL, self._name, at_home)
        return await self._runtime.engine.submit(*prepared) if prepared else []
