"""Tells people when a component has been broken for a while, and again when it works.

Components only call ``Runtime.report``. A notice is committed together with the record that it was announced,
so that neither a restart nor a second daemon repeats it. While the store itself is broken, notices go
straight to this daemon's sinks.
"""

import asyncio
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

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
from loopwarden.model.parts import title_of
from loopwarden.sinks.component import Sinks
from loopwarden.sinks.delivery import SinkHandle, backoff
from loopwarden.store.protocol import Conflict, NewerFormat, StoreDown, Transaction, Write

_CHECK_SECONDS = 2.0
_LAST_NOTICE_SECONDS = 10.0
_LAST_WRITE_SECONDS = 1.0
_MOST_UNSENT = 200
_LONGEST_RECOVERY_SECONDS = 3600.0
_RELAPSE_SECONDS = 86400.0

HealthRule = Literal["broken", "recovered", "emptied"]


@dataclass
class _Incident:
    """A fault, from its first sign until the component has worked for a while."""

    fault: Fault
    announced: bool = False
    working_since: float | None = None


@dataclass
class _UnsentNotice:
    notice: Notice
    delivered_to: set[SinkHandle] = field(default_factory=set)
    """The sinks that got the notice directly, while the store was broken."""


def start(runtime: Runtime) -> None:
    runtime.spawn("health", HealthNotices(runtime).run, vital=False)


async def send_last_notice(runtime: Runtime, part: str, cause: str, mend: str) -> None:
    """Tells the sinks why the daemon is stopping by itself. Each sink gets one direct attempt."""
    now = time.time()
    summary, evidence = f"the daemon on {runtime.site} has stopped", [mask_secrets(cause)]
    notice = _notice("broken", part, f"{runtime.site} {now}", summary, now, evidence=evidence, next=mend)
    if sinks := runtime.find(Sinks):
        attempts = (handle.attempt(notice) for handle in sinks.handles.values() if handle.wants(notice))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*attempts), _LAST_NOTICE_SECONDS)


class HealthNotices:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._announce_after = runtime.settings.notify.health_after
        self._guest = bool(runtime.settings.redis.url and runtime.settings.redis.guest)
        self._incidents: dict[str, _Incident] = {}
        self._recoveries: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=8))
        self._unsent: deque[_UnsentNotice] = deque(maxlen=_MOST_UNSENT)
        self._stored: SiteFaults | None = None
        """This process's entry on the fault board, or None until the board has been read."""
        self._stored_at = 0.0
        self._identity: str | None = None
        self._failed_sends = 0
        self._retry_at = 0.0

    async def run(self) -> None:
        try:
            while True:
                await self.look(time.time())
                await asyncio.sleep(min(_CHECK_SECONDS, self._announce_after / 4))
        except asyncio.CancelledError:
            # A fault of the last moments must outlast the reload or the restart too.
            with suppress(StoreDown, NewerFormat, TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    await self._publish(time.time())
            raise

    async def look(self, now: float) -> None:
        with suppress(StoreDown, NewerFormat):
            await self._load_faults()
        self._update_incidents(now)
        self._detect_emptied_store(now)
        with suppress(StoreDown, NewerFormat):
            await self._publish(now)
        await self._send_directly()  # Only a guest's notices, or those that the store refused, are left.

    async def _load_faults(self) -> None:
        """Loads the faults from before the restart or reload. Those of untested components still stand."""
        if self._stored is not None:
            return
        runtime = self._runtime
        board = FaultBoard.read(await runtime.store.load([FAULTS_KEY]))
        self._stored = board.sites.get(runtime.site, SiteFaults())
        for fault in self._stored.announced:
            self._incidents[fault.part] = _Incident(fault, announced=True)
        for fault in (*self._stored.failing, *self._stored.announced):
            if fault.part in runtime.untested:
                runtime.report(fault.part, False, fault.detail, vital=False, mend=fault.mend)
                runtime.health[fault.part].since = fault.since.timestamp()

    def _update_incidents(self, now: float) -> None:
        failing = {fault.part: fault for fault in own_faults(self._runtime)}
        for part, fault in failing.items():
            incident = self._incidents.setdefault(part, _Incident(fault))
            # The clock may have been set back.
            since = min(incident.fault.since, datetime.fromtimestamp(now, UTC))
            incident.fault, incident.working_since = replace(fault, since=since), None
            if not incident.announced and now - since.timestamp() >= self._announce_after:
                incident.announced = True
                self._unsent.append(_UnsentNotice(_broken_notice(incident.fault, now)))
        for part, incident in list(self._incidents.items()):
            health = self._runtime.health.get(part)
            still_failing = health is not None and not (health.ok or health.covered)
            if part in failing or (still_failing and incident.announced):
                continue
            incident.working_since = min(incident.working_since or now, now)
            if now - incident.working_since >= self._recovery_seconds(part, incident, now):
                del self._incidents[part]
                if incident.announced:
                    self._recoveries[part].append(now)
                    notice = _recovered_notice(incident, now, exists=health is not None)
                    self._unsent.append(_UnsentNotice(notice))

    def _recovery_seconds(self, part: str, incident: _Incident, now: float) -> float:
        """Returns how long a component must work to have recovered. Each relapse makes that longer."""
        recent = [each for each in self._recoveries.get(part, ()) if now - each < _RELAPSE_SECONDS]
        relapses = len(recent) if incident.announced else 0
        return min(self._announce_after / 4 * 4.0**relapses, _LONGEST_RECOVERY_SECONDS)

    def _detect_emptied_store(self, now: float) -> None:
        before, self._identity = self._identity, self._runtime.store_identity
        if before is not None and before != self._identity:
            self._stored = SiteFaults()
            self._unsent.append(_UnsentNotice(_emptied_notice(str(self._identity), now)))

    async def _publish(self, now: float) -> None:
        runtime, stored = self._runtime, self._stored
        if stored is None:
            raise StoreDown("the list of faults has not been read yet")
        own = SiteFaults(
            failing=own_faults(runtime),
            announced=[each.fault for each in self._incidents.values() if each.announced],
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

    async def _commit_of(self, own: SiteFaults, unsent: list[_UnsentNotice]) -> Transaction:
        now = await self._runtime.store.now()
        site, forget_after = self._runtime.site, self._runtime.settings.notify.forget_after
        loaded = await self._runtime.store.load([FAULTS_KEY], [f"health:{each.notice.id}" for each in unsent])
        board = FaultBoard.read(loaded)
        commit = Transaction(versions={FAULTS_KEY: loaded.version_of(FAULTS_KEY)})
        # If several daemons share a fault, only the first to fail and the last to recover send a notice.
        announced_by_others = {fault.part for each in board.others(site, now) for fault in each.announced}
        for each in unsent:
            notice, mark = each.notice, f"health:{each.notice.id}"
            is_news = notice.rule == "emptied" or notice.part not in announced_by_others
            if is_news and mark not in loaded.marks:
                commit.marks += {mark, *[await handle.sent_key(notice) for handle in each.delivered_to]}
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
            self._failed_sends = 0
            if self._guest:
                self._unsent.clear()
        else:
            self._failed_sends += 1
            pause = backoff(self._failed_sends, self._runtime.settings.notify)
            self._retry_at = time.monotonic() + pause

    async def _send_to(self, handle: SinkHandle) -> bool:
        """Returns True if the sink now has every unsent notice that it wants."""
        complete = True
        for each in self._unsent:
            if handle in each.delivered_to or not handle.wants(each.notice):
                continue
            failure = await handle.attempt(each.notice)
            if failure is None or failure.final:
                each.delivered_to.add(handle)
            elif failure.partial:
                complete = False
            else:
                return False
        return complete


def _broken_notice(fault: Fault, now: float) -> Notice:
    lasted = duration(now - fault.since.timestamp())
    summary = f"{title_of(fault.part)} on {fault.site} has been failing for {lasted}"
    occasion = f"{fault.site} {fault.since}"
    return _notice("broken", fault.part, occasion, summary, now, evidence=[fault.detail], next=fault.mend)


def _recovered_notice(incident: _Incident, now: float, *, exists: bool) -> Notice:
    fault = incident.fault
    state = "works again" if exists else "was mended or removed"
    lasted = duration(max(0, (incident.working_since or now) - fault.since.timestamp()))
    summary = f"{title_of(fault.part)} on {fault.site} {state}, after {lasted}"
    return _notice("recovered", fault.part, f"{fault.site} {fault.since}", summary, now)


def _emptied_notice(identity: str, now: float) -> Notice:
    summary = "the store was emptied or replaced, so the loops and the waiting events that it held are gone"
    mend = (
        "If Redis was restarted, set `appendonly yes` there. `loopwarden import` fills a store from a backup."
    )
    return _notice("emptied", "store", identity, summary, now, next=mend)


def _notice(rule: HealthRule, part: str, occasion: str, summary: str, now: float, **more: Any) -> Notice:
    return Notice(
        id=notice_id(rule, part, occasion),
        time=datetime.fromtimestamp(now, UTC),
        loop="loopwarden",
        kind=Kind.HEALTH,
        rule=rule,
        summary=summary,
        part=part,
        **more,
    )
