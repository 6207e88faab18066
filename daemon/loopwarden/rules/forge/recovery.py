"""The ways out of a stop or an escalation: a new approach, a person's word, a higher maximum."""

from msgspec.structs import replace

from loopwarden.model.events import Extend, Known, Reset, Resume, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Reviews, Streak
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge import max_iterations
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.bounds import clip
from loopwarden.rules.forge.case import ForgeContext
from loopwarden.tracking import preconditions
from loopwarden.tracking.context import EventResult


def reset(case: ForgeContext, event: Reset) -> EventResult:
    state, loop = case.state, case.loop
    if not loop.standing.verdict.halts:
        return EventResult(Status.IGNORED, "the loop is not stopped")
    if refusal := preconditions.past_recovery(loop) or preconditions.record_reason(loop, event):
        return refusal
    state.streak.recoveries += 1
    state.reviews.recoveries += state.reviews.finding.verdict.halts
    state.streak.signatures, state.streak.files, state.reviews.asked = [], [], None
    _lift(case, f"a new approach is on record: {event.reason}")
    return EventResult(Status.COUNTED, f"recovered by {event.how}")


def resume(case: ForgeContext, event: Resume) -> EventResult:
    """Every counter and clock starts again."""
    state = case.state
    old, state.streak = state.streak, Streak(last=state.streak.last, quiet=state.streak.quiet)
    # A person who resumes for another cause has not been shown the tampering, so has not accepted it.
    if old.tampering and case.loop.standing.rule != "tamper":
        state.streak.tampering, state.streak.untampered = old.tampering, old.untampered
        state.streak.untampered_signature = old.untampered_signature
    state.reviews = Reviews(objectors=state.reviews.objectors, heard=state.reviews.heard)
    state.bot_comments = {}
    if head := state.head:
        head.since, head.pardoned = case.now, head.colour == "red"
    _lift(case, f"{event.actor or 'a person'} resumed it" + (f": {event.reason}" if event.reason else ""))
    return EventResult(Status.COUNTED, "resumed")


def wrong(case: ForgeContext, event: Wrong) -> EventResult:
    """Unlike a resume, it starts no counter again."""
    loop, streak = case.loop, case.state.streak
    if (rule := loop.standing.rule) is None:
        return EventResult(Status.REJECTED, "there is no warning, stop or escalation to call wrong")
    if rule == max_iterations.RULE:
        return EventResult(
            Status.REJECTED, "the maximum is a count and no judgement; `loopwarden extend` raises it"
        )
    loop.wrong[rule] = loop.wrong.get(rule, 0) + 1
    streak.quiet = list(dict.fromkeys([*streak.quiet, rule]))
    summary = f"{event.actor or 'a person'} called `{rule}` wrong: {event.reason}".removesuffix(": ")
    _lift(case, summary)
    return EventResult(Status.COUNTED, clip(summary, 300))


def extend(case: ForgeContext, event: Extend) -> EventResult:
    if not case.is_pull:
        return EventResult(Status.IGNORED, "a branch has no maximum")
    if refusal := preconditions.no_extension(event, max_iterations.maximum(case)):
        return refusal
    case.state.max = event.max
    summary = f"the maximum was raised to {event.max}: {event.reason}"
    if case.loop.standing.rule == max_iterations.RULE:
        _lift(case, summary)
    return EventResult(Status.COUNTED, clip(summary, 300))


def known(case: ForgeContext, event: Known) -> EventResult:
    refusal = preconditions.record_known(case.loop, event)
    return refusal or EventResult(Status.COUNTED, f"known failures: {len(case.loop.known)}")


def after_recoveries(case: ForgeContext, finding: Finding, recoveries: int) -> Finding:
    if finding.verdict is not Verdict.STOP or recoveries < case.step.limits.recoveries:
        return finding
    summary = f"{finding.summary}, after {recoveries} recoveries with no progress"
    return replace(finding, verdict=Verdict.ESCALATE, summary=summary, next=after_an_escalation(case))


def _lift(case: ForgeContext, summary: str) -> None:
    state = case.state
    state.carried = state.raised = state.reviews.finding = Finding()
    state.streak.denials = 0
    if head := state.head:
        head.finding, head.excused = Finding(), head.colour == "red"
    case.loop.standing = Finding(summary=clip(summary, 300))
