"""The ways out of a stop or an escalation: a new approach, a person's word, a higher maximum."""

from msgspec.structs import replace

from loopwarden.model.events import Extend, Known, Reset, Resume
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import Reviews, Streak
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules.forge import max_iterations
from loopwarden.rules.forge.advice import after_an_escalation
from loopwarden.rules.forge.bounds import clip, key, size
from loopwarden.rules.forge.case import Case
from loopwarden.rules.step import Ruling

_MOST_REASONS = 20
_ROOM_FOR_KNOWN = 6000


def reset(case: Case, event: Reset) -> Ruling:
    state, reason = case.state, key(event.reason.lower().split())
    if not event.reason.strip():
        return Ruling(Status.REJECTED, "a reset needs a `reason`: the new approach")
    if reason in state.reasons:
        return Ruling(Status.REJECTED, "this `reason` was already used; a reset needs a new approach")
    if case.loop.standing.verdict is Verdict.ESCALATE:
        return Ruling(Status.REJECTED, "the loop is escalated, and only a person's resume lifts that")
    if case.loop.standing.verdict is not Verdict.STOP:
        return Ruling(Status.IGNORED, "the loop is not stopped")
    state.reasons = [*state.reasons, reason][-_MOST_REASONS:]
    state.streak.recoveries += 1
    state.streak.signatures, state.streak.files, state.reviews.asked = [], [], None
    _lift(case, f"a new approach is on record: {event.reason}")
    return Ruling(Status.COUNTED, f"recovered by {event.how}")


def resume(case: Case, event: Resume) -> Ruling:
    """Every counter and clock starts again."""
    state = case.state
    state.streak = Streak(last=state.streak.last)
    state.reviews = Reviews(objectors=state.reviews.objectors, heard=state.reviews.heard)
    state.bot_comments = {}
    if head := state.head:
        head.since, head.pardoned = case.now, head.colour == "red"
    _lift(case, f"{event.actor or 'a person'} resumed it" + (f": {event.reason}" if event.reason else ""))
    return Ruling(Status.COUNTED, "resumed")


def extend(case: Case, event: Extend) -> Ruling:
    state, most = case.state, max_iterations.maximum(case)
    if not case.is_pull:
        return Ruling(Status.IGNORED, "a branch has no maximum")
    if not event.reason.strip():
        return Ruling(Status.REJECTED, "an extension needs a `reason`")
    if event.max <= most:
        return Ruling(Status.REJECTED, f"`max` must be above the present maximum of {most}")
    state.max = event.max
    summary = f"the maximum was raised to {event.max}: {event.reason}"
    if case.loop.standing.rule == max_iterations.RULE:
        _lift(case, summary)
    return Ruling(Status.COUNTED, clip(summary, 300))


def known(case: Case, event: Known) -> Ruling:
    if size(event.failures) > _ROOM_FOR_KNOWN:
        return Ruling(Status.REJECTED, "`failures` is too long; an entry that ends in * stands for many")
    case.loop.known = list(event.failures)
    return Ruling(Status.COUNTED, f"{len(event.failures)} failures are known")


def after_recoveries(case: Case, finding: Finding) -> Finding:
    recoveries = case.state.streak.recoveries
    if finding.verdict is not Verdict.STOP or recoveries < case.step.limits.recoveries:
        return finding
    summary = f"{finding.summary}, after {recoveries} recoveries with no progress"
    return replace(finding, verdict=Verdict.ESCALATE, summary=summary, next=after_an_escalation(case))


def _lift(case: Case, summary: str) -> None:
    state = case.state
    state.carried = state.raised = state.reviews.finding = Finding()
    state.streak.denials = 0
    if head := state.head:
        head.finding, head.excused = Finding(), head.colour == "red"
    case.loop.standing = Finding(summary=clip(summary, 300))
