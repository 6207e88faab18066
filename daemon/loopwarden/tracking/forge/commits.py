"""Tracks which commit is the head, and sends each result to the head that it belongs to."""

import re
from collections import Counter
from itertools import takewhile

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Check, Commit, Log, Sender
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import CiJob, ForgeState, Head, RepositoryState
from loopwarden.model.jobs import FetchDiff
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.tracking import owners
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.forge import blame, results, streaks
from loopwarden.tracking.forge.context import (
    MOST_PULLS,
    POLL_LAG,
    ForgeContext,
    commit_key,
    digest,
    shorten,
    stored_size,
    unchecked,
)
from loopwarden.tracking.forge.conversation import end_chatter
from loopwarden.tracking.forge.jobs import MOST_JOBS, name_in
from loopwarden.tracking.forge.repository import follow_stop
from loopwarden.tracking.forge.selection import is_agent_author, names_an_agent, unwatched_pull
from loopwarden.tracking.records import FixChain, IdlePushes, PushAfterStop

_MOST_FORMER = 60
_MOST_COMMITS = 1000
_MOST_EARLY = 30
_ROOM_FOR_EARLY = 100_000
_QUICK_PUSH_SECONDS = 2 * 3600
_HELD_SECONDS = 6 * 3600
_CHANGED_LINES = re.compile(r"(?m)^(?:[-+]|diff |index (?=.*\nBinary )).*")
_FIX = r"(?i)\b(?:fix|repair)\w*\b"
_FIXED_NUMBER = re.compile(_FIX + r"[^#!]{0,80}[#!]([0-9]{1,18})\b")


def on_commit(context: ForgeContext, commit: Commit, *, about_pull: bool) -> EventResult:
    """Track a push, a pull request's details, or a diff. ``about_pull`` is False for a branch's event."""
    state = context.state
    if state.head and not _is_head(state, commit.sha) and _is_late(context, state.head, commit):
        streaks.add_tampering(state.streak, context.facts.tampering if state.strict else (), whole=False)
        return EventResult(Status.STALE, f"{commit.sha[:7]} is no longer the head")
    state.gets_commits, is_opening = True, about_pull and not state.facts
    has_new_details = about_pull and _record_details(context, commit)
    if context.is_pull and (reason := context.pull.unwatched):
        _claim_commit(context, commit.sha)
        return ignored(reason)
    if about_pull and state.head is None:
        _take_over_branch(context, commit)
    if is_opening:
        follow_stop(context, commit)
        decide_strictness(context)
        _claim_commit(context, commit.sha)
        # A pull request that was open before it was watched may first be seen at anyone's push.
        state.first_pusher = None if commit.previous else shorten(commit.actor, 100)
    is_new = not _is_head(state, commit.sha)
    head = state.head if state.head and not is_new else _on_push(context, commit)
    if state.strict and not context.pull.chain:
        _join_fix_chain(context, (commit.title or "")[:500])
    if commit.diff is not None:
        _read_diff(context, head, commit.diff)
    if is_new:
        return counted(f"the head is now {head.sha[:7]}")
    if commit.diff is not None:
        return counted(f"the diff of {head.sha[:7]} was read")
    if has_new_details:
        return counted("the pull request's details were noted")
    return EventResult(Status.DUPLICATE, f"{head.sha[:7]} is already the head")


def give_up_diff(context: ForgeContext, push: Commit) -> bool:
    """Stop waiting for the diff of a red head that is being replaced, so that its failure can be compared.

    The next head's diff reaches back over it. Give True if there was such a wait.
    """
    head = context.state.head
    if head is None or head.diff_asked is None or not head.is_at_fault:
        return False
    if commit_key(push.sha) in (commit_key(head.sha), *context.state.former):
        return False
    head.diff_asked, head.diff_missing = None, "another push came first"
    return True


def on_missing_diff(context: ForgeContext, sha: str, cause: str) -> EventResult:
    head = context.state.head
    if head and commit_key(head.sha) == commit_key(sha) and head.diff_asked is not None:
        head.diff_asked, head.diff_missing = None, shorten(cause, 200)
    return counted(f"the push of {sha[:7]} is {unchecked(cause[:200])}")


def on_result(context: ForgeContext, event: Check | Log) -> EventResult:
    state, head = context.state, context.state.head
    sha = event.sha or (head.sha if head else "unknown")
    if head is None or commit_key(sha) != commit_key(head.sha):
        if commit_key(sha) in state.former:
            return EventResult(Status.STALE, f"{sha[:7]} is no longer the head")
        if event.sha and head is not None and (state.gets_commits or isinstance(event, Log)):
            return hold(context, context.repository, event)
        head = _advance(context, sha)
    if triage := context.facts.triage:
        blame.remember_flaky(context, triage.flaky, context.now)
    before = {slot: _progress_of(job) for slot, job in head.jobs.items()}
    result = results.record(context, head, event)
    for slot, job in head.jobs.items():
        if job.result in ("pass", "fail") and _progress_of(job) != before.get(slot):
            blame.count_failing_runs(context, head, slot)
    return result


def _progress_of(job: CiJob) -> object:
    return job.result, job.run, job.at, job.evidence, job.unread


def hold(context: RuleContext, repository: RepositoryState, event: Check | Log) -> EventResult:
    """Keep a result for some hours, until its commit becomes a head."""
    assert event.sha
    early = {
        key: head for key, head in repository.early.items() if context.now - head.last_result < _HELD_SECONDS
    }
    head = early.get(commit_key(event.sha)) or _new_head(event.sha, context.now)
    result = results.record(context, head, event)
    touch(early, commit_key(event.sha), head, _MOST_EARLY)
    while len(early) > 1 and stored_size(early) > _ROOM_FOR_EARLY:
        del early[next(iter(early))]
    repository.early = early
    if result.status is Status.COUNTED:
        return counted(f"{result.reason}; this is held until that commit is a head")
    return result


def decide_strictness(context: ForgeContext) -> None:
    state = context.state
    if context.is_pull:
        hooked = context.remembers(context.repository.hooked.get(context.loop.branch or ""))
        state.strict = state.agent if state.agent is not None else state.named or hooked


def _is_head(state: ForgeState, sha: str) -> bool:
    return state.head is not None and commit_key(state.head.sha) == commit_key(sha)


def _on_push(context: ForgeContext, commit: Commit) -> Head:
    state, old = context.state, context.state.head
    head = _advance(context, commit.sha, commit.previous)
    if old is None:
        return head
    _note_pusher(context, commit, old, head)
    if _defies_stop(context, commit):
        context.note(PushAfterStop(commit.sha))
    if commit.diff is None and state.strict and state.streak.last is not None:
        task = FetchDiff(loop=context.loop.name, sha=head.sha, previous=state.streak.untampered)
        head.diff_asked = context.now if context.request(task) else None
    elif commit.diff is None and head.earlier_diffs and len(set(state.former)) > 1:
        # This diff only shows whether a bot's pushes change anything, so no verdict waits for it.
        context.request(FetchDiff(loop=context.loop.name, sha=head.sha, previous=old.sha))
    return head


def _new_head(sha: str, now: float) -> Head:
    return Head(sha=shorten(sha, 80), since=now, last_result=now)


def _advance(context: ForgeContext, sha: str, previous: str | None = None) -> Head:
    """Make a commit the head. ``previous`` is the head that it replaces, whose own event may still arrive."""
    state, old = context.state, context.state.head
    head = context.repository.early.pop(commit_key(sha), None) or _new_head(sha, context.now)
    head.since = head.last_result = context.now
    if old is not None:
        blame.pass_on(blame.failed_jobs(context, old), old, head)
        streaks.retire(context, old)
        awaited = Counter(_job_names(old)) - Counter(map(name_in, head.jobs))
        head.expected = list(awaited.elements())[:MOST_JOBS]
        replaced = dict.fromkeys(map(commit_key, (old.sha, previous or old.sha)))
        remember(state.former, replaced, _MOST_FORMER)
    state.head, context.loop.head = head, head.sha
    state.bot_comments, state.messages, state.reviews.seen = {}, {}, []
    _claim_commit(context, sha)
    return head


def _job_names(head: Head) -> list[str]:
    """List the head's jobs. A head that was replaced early also lists those that it was still waiting for."""
    reported = [
        name_in(slot)
        for slot, job in head.jobs.items()
        if not job.summary and job.aside in (None, "forgiven") and (job.result or job.pending)
    ]
    return reported if head.settled else reported + head.expected


def _claim_commit(context: ForgeContext, sha: str) -> None:
    """Send results that name only this commit here. A new branch does not claim the commit it began at."""
    repository, place = context.repository, context.name.branch or context.name.number
    assert place is not None
    owner = repository.commits.get(commit_key(sha))
    if context.is_pull:
        context.pull.head = commit_key(sha)
        if isinstance(owner, int) and not context.state.facts:
            return  # When this pull request's details come, they must still lead to the other one's stop.
    elif owner is not None:
        pull = repository.pulls.get(owner) if isinstance(owner, int) else None
        is_base = any(each.base == place for each in repository.pulls.values())
        if not (pull.closed if pull else is_base):
            return
    touch(repository.commits, commit_key(sha), place, _MOST_COMMITS)


def _is_late(context: ForgeContext, head: Head, commit: Commit) -> bool:
    """An event for a former head is a late delivery, unless there is good evidence of a force-push."""
    if commit_key(commit.sha) not in context.state.former:
        return False
    polled = commit.sender is Sender.POLL and commit.diff is None and context.now - head.since > POLL_LAG
    return not polled and commit_key(commit.previous or "") != commit_key(head.sha)


def _is_by_person(context: ForgeContext, commit: Commit) -> bool:
    """True if the event comes from a login that is neither a bot's nor one that the agent works under."""
    state, limits = context.state, context.limits.forge
    # If a bot began the work in a person's name, that person's login is not the agent's.
    author = None if is_agent_author(limits, state.first_pusher) else state.author
    is_stranger = bool(state.author) and commit.actor not in ("", author, state.first_pusher)
    return is_stranger and not is_agent_author(limits, commit.actor)


def _note_pusher(context: ForgeContext, commit: Commit, old: Head, head: Head) -> None:
    state, commits = context.state, context.repository.commits
    is_bot = is_agent_author(context.limits.forge, commit.actor)
    head.by_person = state.strict and _is_by_person(context, commit)
    # Rebasing on a base that has moved changes nothing either, but it is good work.
    since_old = takewhile(lambda key: key != commit_key(old.sha), reversed(commits))
    base_moved = any(commits[key] == state.base for key in since_old)
    if state.base not in commits.values():  # The base's pushes are not reported, so it may have moved.
        base_moved = context.now - old.since >= _QUICK_PUSH_SECONDS
    by_machine = context.is_pull and (is_bot or (state.strict and not head.by_person))
    is_judged = state.strict and old.counted  # The rules on failures already bound these pushes.
    if not by_machine:
        end_chatter(state)
    elif not (base_moved or is_judged):
        # Two diffs are kept, because two bots may keep undoing each other's change.
        head.earlier_diffs, head.idle_pushes = [*old.earlier_diffs[-1:], old.diff], old.idle_pushes


def _defies_stop(context: ForgeContext, commit: Commit) -> bool:
    """True if the agent pushed after the stop was published.

    A hooked agent's push is denied beforehand, so a push that arrives under its login is a person's.
    """
    state, loop = context.state, context.loop
    was_stopped = (
        loop.standing.verdict is Verdict.STOP and context.standing_before(loop).verdict is Verdict.STOP
    )
    may_predate_stop = commit.sender is Sender.POLL and context.now - loop.since < POLL_LAG
    by_agent = bool(state.agent or state.named) and not (state.head and state.head.by_person)
    return was_stopped and not may_predate_stop and by_agent


def _record_details(context: ForgeContext, commit: Commit) -> bool:
    """Give True if the details changed. An event with only a sha and a diff leaves them as they are."""
    state, loop, limits = context.state, context.loop, context.limits.forge
    if commit.agent is not None:
        state.agent = commit.agent
    elif commit.bot and state.agent is None:
        state.agent = True
    before, owner = state.facts, loop.owner
    if not before or commit.branch or commit.base or commit.author or commit.labels or commit.draft:
        author = commit.author or state.author or commit.actor
        state.author = shorten(author, 100) if author else None
        state.base = shorten(commit.base, 255) if commit.base else state.base
        loop.branch = shorten(commit.branch, 255) if commit.branch else loop.branch
        loop.url = commit.url if commit.url and len(commit.url) < 500 else loop.url
        state.draft = commit.draft
        # An agent must not shed a stop by renaming its branch, or by taking its label off.
        is_stopped = loop.standing.verdict.halts or state.streak.recoveries > 0
        stays_named = state.named and is_stopped and not _is_by_person(context, commit)
        state.named = stays_named or names_an_agent(limits, state.author, commit)
        pull = context.pull
        pull.branch, pull.base, pull.author = loop.branch, state.base, state.author
        pull.unwatched = unwatched_pull(limits, state.author, commit)
        touch(context.repository.pulls, context.name.number or 0, pull, MOST_PULLS)
        state.facts = digest(
            loop.branch, state.base, state.author, state.agent, commit.draft, sorted(commit.labels)
        )
    owners.assign_pull(context, commit)
    decide_strictness(context)
    return state.facts != before or loop.owner != owner


def _take_over_branch(context: ForgeContext, commit: Commit) -> None:
    """Move a branch's results to the pull request that has just been opened from it."""
    name = context.loop.branch
    if not name or name == context.state.base or name not in context.repository.commits.values():
        return
    branch = context.sibling(name)
    if (head := branch.state.head) and commit_key(head.sha) == commit_key(commit.sha):
        moved = _new_head(head.sha, context.now)
        moved.jobs, moved.evidence, moved.origins = head.jobs, head.evidence, head.origins
        moved.runs, moved.overflowed, moved.suites = head.runs, head.overflowed, head.suites
        context.repository.early[commit_key(head.sha)] = moved
    context.state.former, context.state.red_jobs = branch.state.former, branch.state.red_jobs
    branch.loop.forge, branch.loop.deadline, branch.loop.failure = ForgeState(), None, None
    if branch.loop.standing.verdict is not Verdict.DONE:
        branch.loop.standing = Finding(summary=f"the branch goes on as pull request #{context.name.number}")


def _join_fix_chain(context: ForgeContext, title: str) -> None:
    """A fix for a fix names an agent's pull request in its title, or targets the branch of a red one."""
    # A stack of features also targets branches that are red now and then, so a fix must be called one.
    is_fix = not title or re.search(_FIX, f"{title} {context.loop.branch}")
    named = {int(number) for number in _FIXED_NUMBER.findall(title)}
    pulls, pull = context.repository.pulls, context.pull
    below = [
        each for each in pulls.values() if each.branch and each.branch == context.state.base and each.failed
    ]
    fixed = [each for number, each in pulls.items() if number in named] + (below if is_fix else [])
    pull.chain = max((each.chain for each in fixed), default=0) + 1
    pull.stacked = max((each.stacked for each in below), default=0) + 1
    context.note(FixChain(pull.chain, pull.stacked))


def _read_diff(context: ForgeContext, head: Head, diff: str) -> None:
    facts, streak = context.facts, context.state.streak
    if context.state.strict:
        earlier, whole = list(streak.tampering), head.diff_asked is not None and bool(facts.files)
        streaks.add_tampering(streak, facts.tampering, whole=whole)
        if head.by_person:  # A person may change a test. Their push can only undo the agent's tampering.
            streak.tampering = [each for each in streak.tampering if each in earlier]
    head.diff_missing = None
    head.diff_asked, head.files = None, len(facts.files) or head.files
    if head.diff is None:
        head.diff = digest(_CHANGED_LINES.findall(diff))
        is_idle = bool(head.earlier_diffs) and (not diff.strip() or head.diff in head.earlier_diffs)
        head.idle_pushes = head.idle_pushes + 1 if is_idle else 0
        if is_idle:
            context.note(IdlePushes(head.idle_pushes))
