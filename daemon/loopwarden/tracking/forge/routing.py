"""Finds the pull request or branch that an event belongs to, and hands the event to its tracker."""

from collections.abc import Callable
from typing import Any

from loopwarden.model import events
from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Commit, Log, Sender
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import RepositoryState, head_state
from loopwarden.model.jobs import forge_queue
from loopwarden.model.loop import Loop
from loopwarden.model.names import MERGE_QUEUE_PREFIX, ForgeName
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import episodes, memory, spend
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored, rejected
from loopwarden.tracking.forge import commits, conversation, recovery, selection
from loopwarden.tracking.forge.context import ForgeContext, commit_key, name_of, shorten
from loopwarden.tracking.forge.repository import end_stops

MARKER = "<!-- loopwarden"
STATUS_NAME = "loopwarden"

_BEGIN_A_BRANCH = (Commit, Check, Log, events.Known)
_BEGIN_A_PULL = (*_BEGIN_A_BRANCH, events.Review, events.Comment, events.Close)
_MOST_HOOKED = 100
_LONGEST_BRANCH = 255

_Trackers = dict[type, Callable[[ForgeContext, Any], EventResult]]
_BRANCH_TRACKERS: _Trackers = {
    Check: commits.on_result,
    Log: commits.on_result,
    events.Tick: lambda context, tick: counted("time passed"),
    events.Intent: recovery.on_intent,
    events.Reset: recovery.on_reset,
    events.Resume: recovery.on_resume,
    events.Wrong: recovery.on_wrong,
    events.Extend: recovery.on_extend,
    events.Known: recovery.on_known,
    events.Open: lambda context, event: rejected(
        "a forge loop's contract comes from the settings, not from `open`"
    ),
}
_PULL_TRACKERS: _Trackers = _BRANCH_TRACKERS | {
    events.Review: conversation.on_review,
    events.Comment: conversation.on_comment,
    events.Attempt: conversation.on_attempt,
    events.Claim: conversation.on_claim,
}


def at_home(context: RuleContext, name: ForgeName) -> ForgeName:
    """Spell a repository as its loops do. A remote or a script may have a newer name, or another case."""
    documents, given, event = context.documents, name.repository, context.event
    alias, lower = documents.alias(given), given.lower()
    # Only a forge's own spelling is trusted. An agent gives that of its remote.
    is_remote = name.branch and (event.sender.is_agent or isinstance(event, events.Reset | events.Claim))
    if not is_remote and given != lower and not alias.home:
        alias.home = given
    is_home = documents.repository_names(given) and not is_remote
    home = given if is_home else alias.home or (given if documents.repository(given).pulls else lower)
    if isinstance(event, Commit) and home != lower and not documents.repository_names(lower):
        # An agent may have announced itself before the forge had spelt the name.
        early = documents.repository(lower)
        documents.repository(home).hooked |= early.hooked
        early.hooked = {}
    return name._replace(repository=home)


def route(context: RuleContext, name: ForgeName) -> ForgeContext | EventResult:
    """Open the event's loop. If no rule has to judge the event, give its result instead."""
    event = context.event
    if len((name.branch or "").encode(errors="replace")) > _LONGEST_BRANCH:
        return rejected(f"`loop` names a branch of over {_LONGEST_BRANCH} bytes")
    repository = context.documents.repository(name.repository)
    place = _place_of(repository, name, event)
    # An event for an unknown commit gets an outcome, but has no loop to store.
    context.loop = Loop(name=event.loop) if place is None else context.open(str(place))
    if (
        result := _echo(event)
        or episodes.refuse_agent(event)
        or _unwatched(context, repository, place or name)
    ):
        return result
    if isinstance(event, events.Turn) and name.branch and event.sender is Sender.HOOK:
        touch(repository.hooked, name.branch, context.now, _MOST_HOOKED)
        if (place is None or place.number is None) and not spend.is_spending(event):
            return ignored("the branch has no pull request; its agent is noted for when it has")
    if place is None:
        if isinstance(event, Check | Log) and event.sha:
            return commits.hold(context, repository, event)
        return ignored("it names no pull request, no branch and no known commit")
    begins = isinstance(event, _BEGIN_A_PULL if place.number else _BEGIN_A_BRANCH) or spend.is_spending(event)
    if context.loop.forge is None and not begins:
        return ignored("nothing is known of this pull request or branch yet")
    return _admit(ForgeContext(context, place, repository), name)


def track(context: ForgeContext, addressed: ForgeName) -> EventResult:
    """``addressed`` is the loop that the event named, which may be the branch of this pull request."""
    event = context.event
    if isinstance(event, events.Reopen):
        return counted("reopened") if _reopen(context) else ignored("it was not closed")
    if isinstance(event, Commit) and event.diff_missing is not None:
        return commits.on_missing_diff(context, event.sha, event.diff_missing)
    if isinstance(event, Commit):
        result = commits.on_commit(context, event, about_pull=addressed.number is not None)
        return result._replace(unjudged=event.sha) if context.is_pull and context.pull.unwatched else result
    if isinstance(event, events.Turn) and spend.is_spending(event):
        return spend.on_turn(context, event)
    if isinstance(event, events.Turn) and addressed.branch:
        return counted("an agent works on this branch")
    if tracker := (_PULL_TRACKERS if context.is_pull else _BRANCH_TRACKERS).get(type(event)):
        return tracker(context, event)
    return ignored(f"a {context.loop.kind} loop has no use for `{event.type}` events")


def _admit(context: ForgeContext, addressed: ForgeName) -> ForgeContext | EventResult:
    state, event = context.state, context.event
    if isinstance(event, events.Close):
        return (
            _close(context, event) if addressed == context.name else ignored("the branch has a pull request")
        )
    if state.closed and isinstance(event, events.Turn) and spend.is_spending(event):
        return spend.on_turn(context, event)
    if state.closed and not isinstance(event, events.Reopen):
        if context.is_pull or not isinstance(event, Commit):
            return ignored("the pull request is closed" if context.is_pull else "the branch is gone")
        _reopen(context)
    # A source with no access to the API, such as a script, must not take the place of one that has it.
    queue = forge_queue(event.source)
    if queue and not (state.queue and queue in context.policy.queues_without_api):
        state.queue = shorten(queue, 200)
    commits.decide_strictness(context)
    return context


def _place_of(repository: RepositoryState, name: ForgeName, event: events.Event) -> ForgeName | None:
    """Find the loop of an event that may name only a branch or a commit. An unknown commit has none."""
    if name.number is not None:
        return name
    sha = getattr(event, "sha", None)
    owner = repository.commits.get(commit_key(sha)) if sha else None
    branch = name.branch
    if isinstance(owner, int):
        pull = repository.pulls.get(owner)
        # A run for a fork names the fork's branch. After a merge, the commit belongs to the base branch.
        from_fork = pull and not pull.closed and not isinstance(event, Commit) and ":" in (pull.branch or "")
        if branch is None or from_fork or (pull is not None and pull.branch == branch):
            return name_of(name.repository, owner)
    elif branch is None:
        branch = owner
    if branch is None:
        return None
    number = repository.pull_from(branch)
    return name_of(name.repository, branch if number is None else number)


def _echo(event: events.Event) -> EventResult | None:
    # A reply that only quotes loopwarden's comment is a person's own comment.
    lines = event.body.splitlines() if isinstance(event, events.Comment) else []
    if any(MARKER in line and not line.lstrip().startswith(">") for line in lines):
        return EventResult(Status.ECHO, "loopwarden's own comment came back")
    if isinstance(event, Check) and event.name == STATUS_NAME:
        return EventResult(Status.ECHO, "loopwarden's own commit status came back")
    return None


def _unwatched(context: RuleContext, repository: RepositoryState, place: ForgeName) -> EventResult | None:
    limits, event = context.limits.forge, context.event
    sha, names = getattr(event, "sha", None), context.documents.repository_names(place.repository)
    if reason := selection.unwatched(limits, place.repository, *names):
        return ignored(reason)
    if place.branch and place.branch.startswith(MERGE_QUEUE_PREFIX):
        return EventResult(Status.IGNORED, "a merge queue's commit is not judged", unjudged=sha)
    if place.branch:
        reason = selection.unwatched_branch(limits, place.branch)
    pull = repository.pulls.get(place.number) if place.number is not None else None
    if pull and pull.unwatched and not isinstance(event, Commit | events.Close | events.Reopen):
        return EventResult(Status.IGNORED, pull.unwatched, unjudged=sha)
    if isinstance(event, Check | Log):
        reason = reason or selection.unwatched_check(limits, event.name)
    return ignored(reason) if reason else None


def _close(context: ForgeContext, close: events.Close) -> EventResult:
    loop = context.loop
    if context.state.closed:
        return EventResult(Status.DUPLICATE, "it is already closed")
    context.state.closed, loop.deadline = True, None
    memory.record_close(context)
    summary = "the branch was deleted"
    if context.is_pull:
        context.pull.closed = True
        if close.merged:
            end_stops(context)
        # A bot must not escape the rules by closing the pull request on which its failure was escalated.
        breakages = context.repository.breakages
        context.repository.breakages = [
            each for each in breakages if each.escalated_pull != context.name.number
        ]
        if context.pull.unwatched and not loop.started:
            return ignored(context.pull.unwatched)
        summary = f"the pull request was {'merged' if close.merged else 'closed'}"
    context.repository.failing.pop(loop.branch or "", None)
    if not (context.is_pull or loop.standing.verdict.halts or head_state(loop) == "red"):
        # Most branches end with their pull request, which has already sent a notice.
        return ignored(summary)
    loop.standing = Finding(Verdict.DONE, summary=summary)
    return counted(summary)


def _reopen(context: ForgeContext) -> bool:
    """Give True if the loop was closed. Its findings are kept, so reopening is no way out of a stop."""
    was_closed, context.state.closed = context.state.closed, False
    if was_closed:
        context.loop.standing = Finding()
        if context.is_pull:
            context.pull.closed = False
        if context.state.head:
            context.state.head.since = context.now
    return was_closed
