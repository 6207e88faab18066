"""A result or a log: for the head, for a former head, or for a commit that is yet to come."""

from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Log
from loopwarden.model.forge_state import Head
from loopwarden.model.outcomes import Status
from loopwarden.model.repository import RepositoryState
from loopwarden.rules.forge import flakes, heads, results
from loopwarden.rules.forge.bounds import commit_key, size
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.tracking.context import EventResult, RuleContext

_MOST_EARLY = 30
_ROOM_FOR_EARLY = 100_000
_HELD_SECONDS = 6 * 3600


def take(case: ForgeContext, event: Check | Log) -> EventResult:
    state, head = case.state, case.state.head
    sha = event.sha or (head.sha if head else "unknown")
    if head is None or commit_key(sha) != commit_key(head.sha):
        if commit_key(sha) in state.former:
            return EventResult(Status.STALE, f"{sha[:7]} is no longer the head")
        if event.sha and head is not None and (state.told_of_commits or isinstance(event, Log)):
            return hold(case.step, case.repository, event)
        head = heads.advance(case, sha)
    if triage := case.step.facts.triage:
        flakes.keep(case, triage.flaky, case.now)
    return _write(case.step, head, event)


def hold(step: RuleContext, repository: RepositoryState, event: Check | Log) -> EventResult:
    """Keeps it until its commit comes, or for some hours."""
    assert event.sha
    early = {name: head for name, head in repository.early.items() if step.now - head.heard < _HELD_SECONDS}
    head = early.get(commit_key(event.sha)) or heads.blank(event.sha, step.now)
    ruling = _write(step, head, event)
    touch(early, commit_key(event.sha), head, _MOST_EARLY)
    while len(early) > 1 and size(early) > _ROOM_FOR_EARLY:
        del early[next(iter(early))]
    repository.early = early
    if ruling.status is Status.COUNTED:
        return EventResult(Status.COUNTED, f"{ruling.reason}; this is held until that commit is a head")
    return ruling


def _write(step: RuleContext, head: Head, event: Check | Log) -> EventResult:
    if isinstance(event, Check):
        return results.take_check(step, head, event)
    return results.take_log(step, head, event)
