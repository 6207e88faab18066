"""Applies an event to the forge loop that it belongs to."""

from collections.abc import Iterable

from loopwarden.model import events
from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Close, Comment, Commit, Log, Reopen, Review, Tick, Turn
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import head_state
from loopwarden.model.jobs import forge_queue
from loopwarden.model.loop import Loop
from loopwarden.model.names import ForgeName
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.model.repository import REPOSITORY_PREFIX, RepositoryState
from loopwarden.rules.forge import (
    chatter,
    checks,
    commits,
    conduct,
    defiance,
    inheritance,
    recovery,
    reviews,
    selection,
)
from loopwarden.rules.forge.bounds import clip
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.rules.forge.judgement import judge
from loopwarden.rules.forge.places import place_of
from loopwarden.tracking import preconditions
from loopwarden.tracking.context import EventResult, RuleContext

MARKER = "<!-- loopwarden"
STATUS_NAME = "loopwarden"

_BEGIN_A_BRANCH = (Commit, Check, Log, events.Known)
_BEGIN_A_PULL = (*_BEGIN_A_BRANCH, Review, Comment, Close)
_MOST_HOOKED = 100
_LONGEST_BRANCH = 255


def documents_for(name: ForgeName) -> Iterable[str]:
    """What an event for this loop is sure to need, besides the loop's own state."""
    return (REPOSITORY_PREFIX + name.repository,)


def apply(step: RuleContext, name: ForgeName) -> EventResult:
    event = step.event
    if len((name.branch or "").encode(errors="replace")) > _LONGEST_BRANCH:
        return EventResult(Status.REJECTED, f"`loop` names a branch of over {_LONGEST_BRANCH} bytes")
    repository = step.documents.get(REPOSITORY_PREFIX + name.repository, RepositoryState, RepositoryState)
    place = place_of(repository, name, event)
    # A commit that is not yet placed has an outcome, and no loop to store.
    step.loop = Loop(name=event.loop) if place is None else step.open(str(place))
    if (
        ruling := _echo(event)
        or preconditions.from_an_agent(event)
        or _unwatched(step, repository, place or name)
    ):
        return ruling
    if isinstance(event, Turn) and name.branch and event.source.startswith("hook:"):
        touch(repository.hooked, name.branch, step.now, _MOST_HOOKED)
        if place is None or place.number is None:
            return EventResult(
                Status.IGNORED, "the branch has no pull request; its agent is noted for when it has"
            )
    if place is None:
        if isinstance(event, Check | Log) and event.sha:
            return checks.hold(step, repository, event)
        return EventResult(Status.IGNORED, "it names no pull request, no branch and no known commit")
    if step.loop.forge is None and not isinstance(event, _BEGIN_A_PULL if place.number else _BEGIN_A_BRANCH):
        return EventResult(Status.IGNORED, "nothing is known of this pull request or branch yet")
    return _apply(ForgeContext.open(step, place, repository), addressed=name)


def _apply(case: ForgeContext, addressed: ForgeName) -> EventResult:
    state, event = case.state, case.step.event
    if isinstance(event, Close):
        routed = addressed != case.name
        return EventResult(Status.IGNORED, "the branch has a pull request") if routed else _close(case, event)
    if state.closed and not isinstance(event, Reopen) and (case.is_pull or not isinstance(event, Commit)):
        return EventResult(
            Status.IGNORED, "the pull request is closed" if case.is_pull else "the branch is gone"
        )
    was_closed = _open(case)
    state.queue = clip(forge_queue(event.source) or "", 200) or state.queue
    commits.settle_strictness(case)
    if case.loop.deadline is not None and case.loop.deadline <= case.now and isinstance(event, Commit):
        judge(case)  # the head that is about to be replaced had all its time
    if isinstance(event, Reopen):
        ruling = (
            EventResult(Status.COUNTED, "reopened")
            if was_closed
            else EventResult(Status.IGNORED, "it was not closed")
        )
    else:
        ruling = _take(case, addressed)
    if case.is_pull and case.pull.unwatched:
        case.loop.deadline = None
        case.loop.standing = Finding(summary="the pull request is no longer watched")
    elif ruling.status is not Status.REJECTED:
        judge(case)
        inheritance.hand_down(case)
    return ruling


def _take(case: ForgeContext, addressed: ForgeName) -> EventResult:
    match event := case.step.event:
        case Commit():
            return commits.take(case, event, about_pull=addressed.number is not None)
        case Check() | Log():
            return checks.take(case, event)
        case Review() if case.is_pull:
            return reviews.take(case, event)
        case Comment() if case.is_pull:
            return chatter.take(case, event)
        case Tick():
            return EventResult(Status.COUNTED, "time passed")
        case Turn() if addressed.branch:
            return EventResult(Status.COUNTED, "an agent works on this branch")
        case _:
            return _take_word(case)


def _take_word(case: ForgeContext) -> EventResult:
    """What an agent or a person says to the loop, as against what its forge does."""
    match event := case.step.event:
        case events.Intent():
            return defiance.judge_intent(case)
        case events.Reset():
            return recovery.reset(case, event)
        case events.Resume():
            return recovery.resume(case, event)
        case events.Wrong():
            return recovery.wrong(case, event)
        case events.Extend():
            return recovery.extend(case, event)
        case events.Known():
            return recovery.known(case, event)
        case events.Attempt() if case.is_pull:
            return conduct.attempt(case, event)
        case events.Claim() if case.is_pull:
            return conduct.claim(case)
        case events.Open():
            return EventResult(
                Status.REJECTED, "a forge loop's contract comes from the settings, not from `open`"
            )
        case _:
            return EventResult(
                Status.IGNORED, f"a {case.loop.kind} loop has no use for `{event.type}` events"
            )


def _echo(event: events.Event) -> EventResult | None:
    if isinstance(event, Comment) and _has_marker(event.body):
        return EventResult(Status.ECHO, "loopwarden's own comment came back")
    if isinstance(event, Check) and event.name == STATUS_NAME:
        return EventResult(Status.ECHO, "loopwarden's own commit status came back")
    return None


def _has_marker(body: str) -> bool:
    """A person who quotes the comment in a reply has written one of their own."""
    return any(MARKER in line and not line.lstrip().startswith(">") for line in body.splitlines())


def _unwatched(step: RuleContext, repository: RepositoryState, place: ForgeName) -> EventResult | None:
    limits, event = step.limits.forge, step.event
    reason = selection.unwatched(limits, place.repository)
    if place.branch:
        reason = reason or selection.unwatched_branch(limits, place.branch)
    pull = repository.pulls.get(place.number) if place.number is not None else None
    if pull and not isinstance(event, Commit | Close | Reopen):
        reason = reason or pull.unwatched
    if isinstance(event, Check | Log):
        reason = reason or selection.unwatched_check(limits, event.name)
    return EventResult(Status.IGNORED, reason) if reason else None


def _close(case: ForgeContext, close: Close) -> EventResult:
    if case.state.closed:
        return EventResult(Status.DUPLICATE, "it is already closed")
    case.state.closed, case.loop.deadline = True, None
    summary = "the branch was deleted"
    if case.is_pull:
        case.pull.closed = True
        if close.merged:
            case.pull.signature = None  # people accepted it, so it was no failed try
        if case.pull.unwatched and not case.loop.started:
            return EventResult(Status.IGNORED, case.pull.unwatched)
        summary = f"the pull request was {'merged' if close.merged else 'closed'}"
    case.repository.failing.pop(case.loop.branch or "", None)
    if not (case.is_pull or case.loop.standing.verdict.halts or head_state(case.loop) == "red"):
        # Most branches end with their pull request, which has said so already.
        return EventResult(Status.IGNORED, summary)
    case.loop.standing = Finding(Verdict.DONE, summary=summary)
    return EventResult(Status.COUNTED, summary)


def _open(case: ForgeContext) -> bool:
    """Whether it was closed. Closing and reopening is no way out of a stop."""
    was_closed, case.state.closed = case.state.closed, False
    if was_closed:
        case.loop.standing = Finding()
        if case.is_pull:
            case.pull.closed = False
        if case.state.head:
            case.state.head.since = case.now
    return was_closed
