"""Applies a ``check`` event, or a new commit."""

from msgspec.structs import replace

from loopwarden.evidence.completeness import command_is_cut_short
from loopwarden.evidence.text import clip
from loopwarden.model.bounded import touch
from loopwarden.model.events import Check, Commit
from loopwarden.model.facts import Selection
from loopwarden.model.outcomes import Status
from loopwarden.model.triage import Failed, Triage
from loopwarden.rules import infrastructure, iterations, results, saves, tamper
from loopwarden.rules.progress import Trend, without_known
from loopwarden.rules.standing import counted, failing, progress
from loopwarden.rules.step import Ruling, Step

_MOST_PENDING = 8


def on_check(step: Step, check: Check) -> Ruling:
    loop, activity, name = step.loop, step.loop.activity, clip(check.name or "check", 120)
    if check.result == "pending":
        touch(activity.pending, name, activity.pending.get(name, step.now), _MOST_PENDING)
        return Ruling(Status.COUNTED, f"{name} is pending")
    activity.pending.pop(name, None)
    if step.facts.triage is None:
        return Ruling(Status.IGNORED, f"{name} was cancelled, which is no verdict")
    result = step.facts.triage
    if (
        loop.known
        and loop.contract
        and not check.command
        and command_is_cut_short(loop.contract.check, result)
    ):
        result = replace(result, cut_short=True)
    result = without_known(result, loop.known)
    if result.result == "fail" and result.category == "infrastructure":
        return infrastructure.on_outage(step, name, result)
    activity.ran, activity.unchecked, activity.outages = step.now, False, 0
    selection = Selection(key=name, check=True)
    red = results.red_for(step, selection)
    if check.result == "pass" and result.passed == 0 and not activity.weakenings:
        if red and red.last.stage == "test":
            result = Triage(result="fail", failures=[Failed(name, "no tests ran")], fingerprint="no tests")
        elif loop.contract is None:
            return Ruling(Status.COUNTED, f"{name} ran no tests, which is not a pass")
    run = results.Run(selection, result, reported=True, score=check.score)
    if loop.contract:
        return iterations.on_check(step, check, run)
    if result.result == "pass":
        return counted(step, *results.passed(step, run))
    red, trend = results.failed(step, run)
    reason = f"{'progress, but ' if trend is Trend.BETTER else ''}{name} fails: {red.headline}"
    return counted(step, reason, *results.judge_patiently(step, red, result.fingerprint))


def on_commit(step: Step, commit: Commit) -> Ruling:
    loop, sha = step.loop, clip(commit.sha, 64)
    is_new, loop.head = sha != loop.head, sha
    loop.branch = clip(commit.branch, 250) if commit.branch else loop.branch
    if commit.diff or (is_new and commit.diff is None and loop.contract):
        saves.note_change(step, step.facts.files)
    finding = tamper.judge(step)
    if is_new and failing(loop) is None:
        progress(step, "a commit was made with nothing failing")
    return counted(step, f"the head is {sha[:12]}", finding)
