"""Names all that fails in a loop. Its state holds only the first failures, and its history holds the rest."""

from collections.abc import Iterator

import msgspec

from loopwarden.model.arrivals import Record
from loopwarden.model.loop import Loop
from loopwarden.model.status import LoopStatus, describe
from loopwarden.store.protocol import Store
from loopwarden.tracking.progress import is_known

_RECORD = msgspec.json.Decoder(Record)
_COMPARED = 100
"""The state shortens long ids, but never their first characters."""


async def full_status(store: Store, loop: Loop) -> LoopStatus:
    """Like ``describe``, with all failures that the history names. Most loops need no history for that."""
    status, failure = describe(loop), loop.failure
    if failure is None or status.failing_count == len(status.failing):
        return status
    if not (failure.stage == "test" or failure.truncated or failure.cut_short):
        return status  # Diagnostics share their ids, so none is missing.
    named = {each[:_COMPARED] for each in status.failing}
    found: dict[str, None] = {}
    unnamed = 0
    for ids, beyond in _latest_failures(loop, await store.history(loop.name)):
        # A forge loop's failure is that of all its jobs, and a worktree's is that of one run.
        if loop.forge or not named.isdisjoint(each[:_COMPARED] for each in ids):
            found |= dict.fromkeys(each for each in ids if not is_known(each, loop.known))
            unnamed = max(unnamed, beyond)
            if not loop.forge:
                break
    if len(found) > len(status.failing):
        status.failing, status.failing_count = list(found), len(found) + unnamed
    return status


def _latest_failures(loop: Loop, history: list[bytes]) -> Iterator[tuple[list[str], int]]:
    """For each check that last failed, newest first: the ids that still fail, and how many have no id."""
    seen: set[str] = set()
    fixed: set[str] = set()
    for record in map(_RECORD.decode, reversed(history)):
        sha = getattr(record.event, "sha", None)
        if loop.forge and sha and loop.head and sha[:7] != loop.head[:7]:
            continue
        for check in reversed(record.checks):
            triage = check.triage or (record.facts and record.facts.triage)
            if check.name not in seen and triage and triage.tool and check.result == "fail":
                ids = [each.id for each in triage.failures if each.id not in fixed]
                yield ids, max(0, (triage.failed or 0) - len(triage.failures))
            seen.update([check.name, *check.cleared])
            fixed.update(check.fixed)
