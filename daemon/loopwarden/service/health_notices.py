"""Tells people when a part has been broken for a while, and again when it works.

Parts only call ``Runtime.report``. The notices go through the store like any other, in one commit with the
record of what was announced, so that neither a restart nor a second daemon repeats them. While the store
itself is broken, they go straight to this daemon's sinks.
"""

import asyncio
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from loopwarden.engine.publish import add_notice, notice_id
from loopwarden.engine.runtime import (
    FAULTS_KEY,
    REFRESH_SECONDS,
    Fault,
    FaultBoard,
    Runtime,
    SiteFaults,
    own_faults,
)
from loopwarden.evidence.quoting import duration
from loopwarden.evidence.secrets import mask_secrets
from loopwarden.model.notices import Kind, Notice
from loopwarden.sinks.component import Sinks
from loopwarden.sinks.delivery import SinkHandle, backoff
from loopwarden.store.protocol import Commit, Conflict, NewerFormat, StoreDown, Write

_LOOK_SECONDS = 2.0
_LAST_NOTICE_SECONDS = 10.0
_MOST_UNSENT = 200
_LONGEST_PROBATION = 3600.0
_RELAPSE_SECONDS = 86400.0

Rule = Literal["broken", "recovered", "emptied"]


@dataclass
class _Episode:
    """A fault, from its first sign until the part has worked for a while."""

    fault: Fault
    announced: bool = False
    working_since: float | None = None


@dataclass
class _Unsent:
    notice: Notice
    taken_by: set[SinkHandle] = field(default_factory=set)
    """The sinks that got it without the store."""


def start(runtime: Runtime) -> None:
    runtime.spawn("health", HealthNotices(runtime).run, vital=False)


async def send_last_notice(runtime: Runtime, part: str, cause: str, mend: str) -> None:
    """Tells the sinks why the daemon is stopping by itself. Each gets one try, without the store."""
    now = time.time()
    notice = _notice(
        "broken", part, f"{runtime.site} {now}", f"the daemon on {runtime.site} has stopped", now
    )
    notice = replace(notice, evidence=[mask_secrets(cause)], next=mend)
    if sinks := runtime.find(Sinks):
        attempts = (handle.attempt(notice) for handle in sinks.handles.values() if handle.wants(notice))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*attempts), _LAST_NOTICE_SECONDS)


class HealthNotices:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._patience = runtime.settings.notify.health_after
        self._guest = bool(runtime.settings.redis.url and runtime.settings.redis.guest)
        self._episodes: dict[str, _Episode] = {}
        self._recoveries: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=8))
        self._unsent: deque[_Unsent] = deque(maxlen=_MOST_UNSENT)
        self._stored: SiteFaults | None = None
        """What the board holds for this process; None until it has been read."""
        self._stored_at = 0.0
        self._identity: str | None = None
        self._refusals = 0
        self._retry_at = 0.0

    async def run(self) -> None:
        while True:
            await self.look(time.time())
            await asyncio.sleep(min(_LOOK_SECONDS, self._patience / 4))

    async def look(self, now: float) -> None:
        with suppress(StoreDown, NewerFormat):
            await self._restore()
        self._follow_faults(now)
        self._follow_identity(now)
        try:
            await self._publish(now)
        except (StoreDown, NewerFormat):
            await self._send_directly()
        else:
            if self._guest:
                await self._send_directly()

    async def _restore(self) -> None:
        """Take up what this process had announced before its restart or reload."""
        if self._stored is not None:
            return
        runtime = self._runtime
        board = FaultBoard.read(await runtime.store.load([FAULTS_KEY]))
        self._stored = board.sites.get(runtime.site, SiteFaults())
        for fault in self._stored.announced:
            self._episodes[fault.part] = _Episode(fault, announced=True)
            if fault.part in runtime.untested:
                runtime.report(fault.part, False, fault.detail, vital=False, mend=fault.mend)
                runtime.health[fault.part].since = fault.since.timestamp()

    def _follow_faults(self, now: float) -> None:
        failing = {fault.part: fault for fault in own_faults(self._runtime)}
        for part, fault in failing.items():
            episode = self._episodes.setdefault(part, _Episode(fault))
            # The clock may have been set back.
            since = min(episode.fault.since, datetime.fromtimestamp(now, UTC))
            episode.fault, episode.working_since = replace(fault, since=since), None
            if not episode.announced and now - since.timestamp() >= self._patience:
                episode.announced = True
                self._unsent.append(_Unsent(_broken(episode.fault, now)))
        for part, episode in list(self._episodes.items()):
            health = self._runtime.health.get(part)
            still_failing = health is not None and not (health.ok or health.covered)
            if part in failing or (still_failing and episode.announced):
                continue
            episode.working_since = min(episode.working_since or now, now)
            if now - episode.working_since >= self._probation(part, episode, now):
                del self._episodes[part]
                if episode.announced:
                    self._recoveries[part].append(now)
                    self._unsent.append(_Unsent(_recovered(episode, now, exists=health is not None)))

    def _probation(self, part: str, episode: _Episode, now: float) -> float:
        """How long a part must work to have recovered. Relapses lengthen it, so flapping goes quiet."""
        recent = [each for each in self._recoveries.get(part, ()) if now - each < _RELAPSE_SECONDS]
        relapses = len(recent) if episode.announced else 0
        return min(self._patience / 4 * 4.0**relapses, _LONGEST_PROBATION)

    def _follow_identity(self, now: float) -> None:
        before, self._identity = self._identity, self._runtime.store_identity
        if before is not None and before != self._identity:
            self._stored = SiteFaults()
            self._unsent.append(_Unsent(_emptied(str(self._identity), now)))

    async def _publish(self, now: float) -> None:
        runtime, stored = self._runtime, self._stored
        if stored is None:
            raise StoreDown("the list of faults has not been read yet")
        own = SiteFaults(
            failing=own_faults(runtime),
            announced=[each.fault for each in self._episodes.values() if each.announced],
            guest=self._guest,
        )
        # A guest's notices are not for the team's sinks.
        unsent = [] if self._guest else list(self._unsent)
        stale = (own.failing or own.announced) and abs(now - self._stored_at) >= REFRESH_SECONDS
        if not (unsent or stale or (own.failing, own.announced) != (stored.failing, stored.announced)):
            return
        while True:
            with suppress(Conflict):
                await runtime.store.commit(await self._commit_of(own, unsent))
                break
        self._stored, self._stored_at = own, now
        if unsent:
            self._unsent.clear()

    async def _commit_of(self, own: SiteFaults, unsent: list[_Unsent]) -> Commit:
        now = await self._runtime.store.now()
        site, forget_after = self._runtime.site, self._runtime.settings.notify.forget_after
        loaded = await self._runtime.store.load([FAULTS_KEY], [f"health:{each.notice.id}" for each in unsent])
        board = FaultBoard.read(loaded)
        commit = Commit(versions={FAULTS_KEY: loaded.version_of(FAULTS_KEY)})
        # Of several daemons with one fault, the first to announce it and the last to recover speak.
        theirs = {fault.part for each in board.others(site, now) for fault in each.announced}
        for each in unsent:
            notice, mark = each.notice, f"health:{each.notice.id}"
            if mark not in loaded.marks and (notice.rule == "emptied" or notice.part not in theirs):
                commit.marks += {mark, *[await handle.sent_key(notice) for handle in each.taken_by]}
                add_notice(commit, notice)
        board.sites = {
            name: each
            for name, each in (board.sites | {site: replace(own, updated=now)}).items()
            if (each.failing or each.announced) and now - each.updated < forget_after
        }
        commit.writes[FAULTS_KEY] = Write(msgspec.json.encode(board) if board.sites else None, forget_after)
        return commit

    async def _send_directly(self) -> None:
        sinks = self._runtime.find(Sinks)
        if sinks is None or not self._unsent or time.monotonic() < self._retry_at:
            return
        if all(await asyncio.gather(*map(self._send_to, sinks.handles.values()))):
            self._refusals = 0
            if self._guest:
                self._unsent.clear()
        else:
            self._refusals += 1
            pause = backoff(self._refusals, self._runtime.settings.notify)
            self._retry_at = time.monotonic() + pause

    async def _send_to(self, handle: SinkHandle) -> bool:
        """Returns whether the sink now has all that it wants."""
        complete = True
        for each in self._unsent:
            if handle in each.taken_by or not handle.wants(each.notice):
                continue
            failure = await handle.attempt(each.notice)
            if failure is None or failure.final:
                each.taken_by.add(handle)
            elif failure.partial:
                complete = False
            else:
                return False
        return complete


def _broken(fault: Fault, now: float) -> Notice:
    summary = f"{fault.part} on {fault.site} has been failing for {duration(now - fault.since.timestamp())}"
    notice = _notice("broken", fault.part, f"{fault.site} {fault.since}", summary, now)
    return replace(notice, evidence=[fault.detail], next=fault.mend)


def _recovered(episode: _Episode, now: float, *, exists: bool) -> Notice:
    fault = episode.fault
    state = "works again" if exists else "was mended or removed"
    lasted = duration(max(0, (episode.working_since or now) - fault.since.timestamp()))
    summary = f"{fault.part} on {fault.site} {state}, after {lasted}"
    return _notice("recovered", fault.part, f"{fault.site} {fault.since}", summary, now)


def _emptied(identity: str, now: float) -> Notice:
    summary = "the store was emptied or replaced, so the loops and the waiting events that it held are gone"
    mend = (
        "If Redis was restarted, set `appendonly yes` there. `loopwarden import` fills a store from a backup."
    )
    return replace(_notice("emptied", "store", identity, summary, now), next=mend)


def _notice(rule: Rule, part: str, occasion: str, summary: str, now: float) -> Notice:
    return Notice(
        id=notice_id(rule, part, occasion),
        time=datetime.fromtimestamp(now, UTC),
        loop="loopwarden",
        kind=Kind.HEALTH,
        rule=rule,
        summary=summary,
        part=part,
    )
