"""Tracks a ``check`` event, or a new commit."""

from msgspec.structs import replace

from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.shell.runners import kinds_named
from loopwarden.evidence.text import clip
from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Commit
from loopwarden.model.facts import EVERY_CHECK, Selection
from loopwarden.model.triage import Failed, Triage
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.episodes import progress
from loopwarden.tracking.ledger import ObservedRun, find_check, record_commit
from loopwarden.tracking.progress import without_known
from loopwarden.tracking.worktree import declared, edits, presence, runs, test_changes

_MOST_PENDING = 8


def on_check(context: RuleContext, check: Check) -> EventResult:
    loop, activity, name = context.loop, context.loop.activity, clip(check.name or "check", 120)
    if check.result == "pending":
        touch(activity.pending, name, activity.pending.get(name, context.now), _MOST_PENDING)
        return counted(f"{name} is pending")
    activity.pending.pop(name, None)
    if (result := context.facts.triage) is None:
        return ignored(f"{name} was cancelled, which is no verdict")
    if (
        loop.known
        and loop.contract
        and not check.command
        and command_is_cut_short(loop.contract.check, result)
    ):
        result = replace(result, cut_short=True)
    # A contract's check decides on all of the work, whatever its name is.
    kinds = EVERY_CHECK if loop.contract else kinds_named(name.lower()) or EVERY_CHECK
    run = ObservedRun(Selection(key=name, kinds=kinds), without_known(result, loop.known), True, check.merit)
    if check.score is not None:
        loop.lower_is_better = check.lower_is_better
    if run.result.result == "fail" and run.result.category == "infrastructure":
        return counted(runs.outage(context, run))
    activity.ran = context.now
    if check.result == "pass" and result.passed == 0 and not loop.ledger.tampering:
        earlier = find_check(loop.ledger, run.selection)
        if earlier and earlier.last.stage == "test":
            vanished = Triage(result="fail", failures=[Failed(name, "no tests ran")], fingerprint="no tests")
            run = run._replace(result=vanished)
        elif loop.contract is None:
            return counted(f"{name} ran no tests, which is not a pass")
    if loop.contract:
        return declared.on_check(context, check, run)
    if run.result.result == "pass":
        return counted(runs.passed(context, run))
    if presence.from_watcher(check) and presence.has_hooks(context):
        runs.failed(context, run)
        return counted(f"{name} fails, which the agent has not seen")
    return counted(runs.failed_in_sight(context, run))


def on_commit(context: RuleContext, commit: Commit) -> EventResult:
    loop, sha = context.loop, clip(commit.sha, 64)
    is_new, loop.head = sha != loop.head, sha
    loop.branch = clip(commit.branch, 250) if commit.branch else loop.branch
    if commit.diff or (is_new and commit.diff is None and loop.contract):
        edits.on_sweep(context, context.facts.files)
    test_changes.on_diff(context)
    if is_new and loop.contract is None:
        record_commit(loop.ledger)
    if is_new and loop.ledger.failing is None:
        progress(context, "a commit was made with nothing failing")
    return counted(f"the head is {sha[:12]}")
