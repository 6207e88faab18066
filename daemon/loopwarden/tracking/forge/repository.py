"""What one loop means for the other pull requests and branches of its repository."""

import copy

from loopwarden.model.bounded import remember, touch
from loopwarden.model.events import Commit
from loopwarden.model.finding import Finding, gravest
from loopwarden.model.forge_state import BaseFailure, Breakage, Head, KnownPull, head_state
from loopwarden.tracking.forge.blame import FailureCause, evidence_of, failed_jobs
from loopwarden.tracking.forge.context import MOST_PULLS, ForgeContext, commit_key
from loopwarden.tracking.forge.selection import without_fork
from loopwarden.tracking.records import CommonFailure

_MOST_BRANCHES = 20
_MOST_BASE_KEYS = 200
_MOST_KNOWN_BRANCHES = 5
_MOST_BREAKAGES = 5
_MOST_REJUDGED = 20


def share(context: ForgeContext) -> list[ForgeContext]:
    """Call this after a loop was judged. Give the loops that must be judged again because of it."""
    return [*_share_with_pulls(context), *_find_breakage(context), *_follow_breakage(context)]


def follow_stop(context: ForgeContext, commit: Commit) -> None:
    """Take over the state of a stopped, unmerged pull request from the same branch or commit."""
    loop, state, repository = context.loop, context.state, context.repository
    # The branch may have been made from a stopped head, and pushed to before the pull request was opened.
    heads = {commit_key(commit.sha), commit_key(commit.previous or ""), *state.former}
    owners = {repository.commits.get(key) for key in heads}
    earlier = [
        number
        for number, pull in repository.pulls.items()
        if number != context.name.number
        and pull.head
        and (pull.closed or pull.branch != state.base)
        and (pull.head in heads or number in owners or _has_same_branch(pull, context.pull))
    ]
    siblings = map(context.sibling, sorted(earlier, reverse=True)[:_MOST_REJUDGED])
    if (old := next((each for each in siblings if each.state.strict), None)) is None:
        return
    before = copy.deepcopy(old.state)
    findings = (before.earlier_finding, before.event_finding, before.reviews.finding)
    finding = gravest(*findings, before.head.finding if before.head else Finding())
    was_stopped = finding.verdict.halts or before.streak.recoveries or before.streak.tampering
    if not (was_stopped and context.remembers(old.loop.updated)):
        return
    if state.head:  # Its results came before the pull request did.
        context.repository.early[commit_key(state.head.sha)] = state.head
    state.head, state.streak, state.reviews, state.max = (
        before.head,
        before.streak,
        before.reviews,
        before.max,
    )
    state.earlier_finding, state.event_finding = before.earlier_finding, before.event_finding
    state.was_red, state.former = before.was_red, before.former
    state.named |= before.named and before.author == state.author
    loop.head, loop.iterations = old.loop.head, old.loop.iterations
    loop.activity.reasons = list(old.loop.activity.reasons)


def end_stops(context: ForgeContext) -> None:
    """Call this at a merge. People accepted the work, so no stop on an earlier try at it is passed on."""
    heads = {context.pull.head, *context.state.former}
    for pull in context.repository.pulls.values():
        if pull.closed and (pull.head in heads or _has_same_branch(pull, context.pull)):
            pull.signature = pull.head = None


def _has_same_branch(one: KnownPull, other: KnownPull) -> bool:
    """An author's branch is still the same when they push it to a fork. Strangers only share its name."""
    if one.author == other.author:
        return bool(one.branch) and without_fork(one.branch) == without_fork(other.branch)
    return bool(one.branch) and one.branch == other.branch


def _share_with_pulls(context: ForgeContext) -> list[ForgeContext]:
    """Record what fails and what is known on this branch, for the pull requests that target it."""
    branch, repository = context.loop.branch, context.repository
    if not branch or branch == context.state.base:
        return []
    pulls = {
        number: pull for number, pull in repository.pulls.items() if pull.base == branch and not pull.closed
    }
    if context.is_pull and not pulls:
        return []
    known_changed = repository.known.get(branch, []) != context.loop.known
    if known_changed:
        touch(repository.known, branch, list(context.loop.known), _MOST_KNOWN_BRANCHES)
    fails_anew = context.state.head is not None and _record_failures(context, context.state.head, branch)
    if not (known_changed or fails_anew):
        return []
    return _open(context, [number for number, pull in pulls.items() if pull.failed])


def _record_failures(context: ForgeContext, head: Head, branch: str) -> bool:
    """Give True if a failure is new. One is added at once, and dropped only when a whole head lacks it."""
    failing = context.repository.failing
    failed = [each for each in failed_jobs(context, head) if each.cause is not FailureCause.INFRASTRUCTURE]
    before = failing.get(branch) or BaseFailure()
    whole = head.passes or (head.settled and bool(failed))
    read = [each for each in failed if each.job.unread is None or head.settled]
    found = [key for each in read for key in each.exact_keys] + [key for each in read for key in each.keys]
    after = BaseFailure(
        keys=list(dict.fromkeys(found if whole else before.keys + found))[-_MOST_BASE_KEYS:],
        count=max([*(each.evidence.failed or 0 for each in failed), 0 if whole else before.count]),
    )
    if not after.keys:
        failing.pop(branch, None)
    elif after != before:
        if len(failing) >= _MOST_BRANCHES and branch not in failing:
            # Forget a red branch that no pull request targets before one that a pull request does.
            bases = {pull.base for pull in context.repository.pulls.values()}
            failing.pop(next((other for other in failing if other not in bases), ""), None)
        touch(failing, branch, after, _MOST_BRANCHES)
    return not set(after.keys) <= set(before.keys)


def _find_breakage(context: ForgeContext) -> list[ForgeContext]:
    """Once enough open pull requests fail alike, the failure is escalated once and counts against none."""
    head, base = context.state.head, context.state.base
    if not (context.is_pull and head and base and context.pull.signature):
        return []
    numbers = sorted(
        number
        for number, pull in context.repository.pulls.items()
        if (pull.base, pull.signature) == (base, context.pull.signature)
        and not pull.closed
        and context.remembers(pull.failed)
    )[-_MOST_REJUDGED:]
    if len(numbers) < context.limits.forge.breakage:
        return []
    target, failed = context.sibling(base), failed_jobs(context, head)
    keys = [key for each in failed if each.cause is FailureCause.OWN for key in each.exact_keys][
        :_MOST_BASE_KEYS
    ]
    # A job may have more failures than the breakage excuses, so the same ones could be found again.
    is_known = any(each.keys == keys for each in context.breakages)
    if not keys or is_known or target.is_off(Finding(rule="breakage")):
        return []
    count = max(each.evidence.failed or 0 for each in failed)
    breakage = Breakage(base=base, keys=keys, pulls=numbers, time=context.now, count=count)
    remember(context.repository.breakages, [breakage], _MOST_BREAKAGES)
    if head.finding.rule == "respawn":
        breakage.escalated_pull = context.name.number
        return _open(context, numbers)
    target.loop.started, target.loop.updated = target.loop.started or context.now, context.now
    target.loop.failure = target.loop.failure or context.loop.failure
    target.note(CommonFailure(numbers, evidence_of(failed)))
    return [target, *_open(context, numbers)]


def _follow_breakage(context: ForgeContext) -> list[ForgeContext]:
    """Lift the escalation when an affected pull request is green. The others stay excused."""
    head, number = context.state.head, context.name.number
    if head and head.excuse and number is not None:
        keys = {key for job in failed_jobs(context, head) for key in job.exact_keys}
        for each in context.breakages:
            if each.pulls and number not in each.pulls and keys.intersection(each.keys):
                remember(each.pulls, [number], MOST_PULLS)
    ended = [each for each in context.breakages if number in each.pulls]
    if not ended or head_state(context.loop) != "green":
        return []
    for each in ended:
        each.pulls = []
    target = context.sibling(ended[0].base)
    if target.state.event_finding.rule == "breakage":
        target.state.event_finding, target.loop.failure = Finding(), None
    return [target]


def _open(context: ForgeContext, numbers: list[int]) -> list[ForgeContext]:
    pulls = map(context.sibling, numbers[-_MOST_REJUDGED:])
    return [each for each in pulls if not each.state.closed and not each.pull.unwatched]
