"""Sends a loop a tick when its deadline comes."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from loopwarden.engine.commits import DEADLINES
from loopwarden.engine.runtime import Runtime
from loopwarden.model.events import Tick
from loopwarden.model.outcomes import Status
from loopwarden.rules.decide import Decision
from loopwarden.store.protocol import ABSENT, Commit, Conflict
from loopwarden.tracking.documents import LOOP_PREFIX

# Another daemon's deadlines are found only by looking.
_LOOK_SECONDS = 5.0
_LEASE_SECONDS = 2 * _LOOK_SECONDS


def start(runtime: Runtime) -> None:
    runtime.spawn("deadlines", lambda: _keep(runtime))


async def _keep(runtime: Runtime) -> None:
    sooner = asyncio.Event()

    def notice_deadlines(decision: Decision, _seconds: float) -> None:
        horizon = time.time() + _LOOK_SECONDS
        if any(loop.deadline is not None and loop.deadline < horizon for loop in decision.loops.values()):
            sooner.set()

    runtime.engine.observers.append(notice_deadlines)
    try:
        while True:
            sooner.clear()
            pause = await _fire(runtime)
            with suppress(TimeoutError):
                await asyncio.wait_for(sooner.wait(), pause)
            await asyncio.sleep(0.05)
    finally:
        runtime.engine.observers.remove(notice_deadlines)


async def _fire(runtime: Runtime) -> float:
    """Tick the loops that are due, and say how long it is until the next."""
    now = await runtime.store.now()  # A daemon whose clock runs ahead must not end everyone's waits early.
    coming = await runtime.store.due(DEADLINES, now + _LOOK_SECONDS)
    due = [(name, moment) for name, moment in coming if moment <= now]
    if not due:
        return coming[0][1] - now if coming else _LOOK_SECONDS
    # The lease only spares the outcome stream a duplicate from every other daemon.
    if not await runtime.store.lease(DEADLINES, runtime.site, _LEASE_SECONDS):
        return 1.0
    fired = datetime.fromtimestamp(now, UTC)
    outcomes = await runtime.engine.submit(
        *(Tick(loop=name, id=f"deadline:{moment}", time=fired, actor="clock") for name, moment in due)
    )
    for (name, moment), outcome in zip(due, outcomes, strict=True):
        if outcome.status in (Status.DUPLICATE, Status.REJECTED):
            await _drop(runtime, name, moment)
    await runtime.store.release(DEADLINES, runtime.site)
    return 0.0


async def _drop(runtime: Runtime, name: str, moment: float) -> None:
    """Forget a deadline that its tick did not clear, unless the loop has set another meanwhile."""
    key = LOOP_PREFIX + name
    document = (await runtime.store.load([key])).documents.get(key)
    if (name, moment) in await runtime.store.due(DEADLINES, moment):
        versions = {key: document.version if document else ABSENT}
        with suppress(Conflict):
            await runtime.store.commit(Commit(versions=versions, due={(DEADLINES, name): None}))
