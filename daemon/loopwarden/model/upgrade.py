"""Reads a stored loop, whichever release wrote it."""

import math
from collections import Counter
from typing import Any

import msgspec

from loopwarden.model.checks import CheckChange, TrackedCheck
from loopwarden.model.episode import PastFailure
from loopwarden.model.facts import EVERY_CHECK
from loopwarden.model.loop import LAYOUT, Loop
from loopwarden.model.names import folder_name
from loopwarden.model.outcomes import Verdict
from loopwarden.model.spend import Spend

_decode = msgspec.json.Decoder(Loop).decode


def read_loop(body: bytes) -> Loop:
    loop = _decode(body)
    if loop.layout < LAYOUT:
        _add_ledger(loop, msgspec.json.decode(body))
        if (
            loop.standing.rule == "gate"
        ):  # Release 0.1.0 named the gate only in the summary, between backticks.
            loop.standing = msgspec.structs.replace(
                loop.standing, subject=loop.standing.summary.split("`")[1]
            )
        if (course := loop.course) and (course.tokens or course.cost):
            spend = Spend(course.tokens, course.cost or None, 0 if course.cost else course.tokens)
            loop.spending.add(spend, loop.updated, math.inf)
        loop.owner, loop.layout = _owner_of(loop), LAYOUT
    return loop


def _owner_of(loop: Loop) -> str | None:
    """Release 0.1.0 kept no assignees, so a bot's pull request gets its owner with its next event."""
    if state := loop.forge:
        return None if state.agent or (state.author or "").endswith("[bot]") else state.author
    return (folder.user or None) if (folder := folder_name(loop.name)) else None


def _add_ledger(loop: Loop, stored: dict[str, Any]) -> None:
    """Release 0.1.0 kept only the failing checks, and one flag for a change since any check."""
    activity, ledger = stored.get("activity", {}), loop.ledger
    ledger.checks += map(_tracked, activity.get("red", ()))
    if activity.get("unchecked"):
        ledger.revision = ledger.forgotten = 1
    for weakening in activity.get("weakenings", ()):
        ledger.changes.append(msgspec.convert(weakening | {"weight": "tampering"}, CheckChange))
    for path in stored.get("course", {}).get("rewritten", ()):
        ledger.changes.append(CheckChange(path=path, what="an assertion was changed"))
    if loop.course:
        loop.course.failures = list(map(_past_failure, stored["course"].get("failures", ())))
    for actor, caller in stored.get("episode", {}).get("callers", {}).items():
        loop.episode.callers[actor].repeats = dict(Counter(caller.get("calls", ())[-16:]))
    if loop.standing.verdict is Verdict.WARN and loop.standing.rule:
        # It published only the first warning of an episode, whichever rules had reached their limit.
        loop.episode.warned = dict.fromkeys([loop.standing.rule], 0)


def _tracked(red: dict[str, Any]) -> TrackedCheck:
    tests = red.get("last", {}).get("stage") == "test"
    kinds = () if not red.get("formal") else ("tests",) if tests else EVERY_CHECK
    state = "unknown" if red.get("outdated") else "red"
    added = {"selection": red["selection"] | {"kinds": kinds}, "failing_kinds": kinds, "state": state}
    return msgspec.convert(red | added, TrackedCheck)


def _past_failure(stored: str) -> PastFailure:
    check, _, rest = stored.partition(" ")
    return PastFailure(int(check, 16), rest.removesuffix(" baseline"), rest.endswith(" baseline"))
