"""What a pull request's stop denies, and the ways out of it: a new approach, or a person's command."""

from loopwarden.model.events import Extend, Intent, Known, Reset, Resume, Wrong
from loopwarden.model.finding import Finding
from loopwarden.model.forge_state import HeadHistory, Reviews
from loopwarden.model.outcomes import Status
from loopwarden.tracking import episodes, spend
from loopwarden.tracking.context import EventResult, counted, ignored, rejected
from loopwarden.tracking.forge.context import ForgeContext, shorten
from loopwarden.tracking.forge.streaks import max_heads
from loopwarden.tracking.records import Denial


def on_intent(context: ForgeContext, intent: Intent) -> EventResult:
    """A pull request's stop denies only a push, and a branch's stop denies nothing."""
    shell, standing, streak = context.facts.shell, context.loop.standing, context.state.streak
    if not (context.is_pull and standing.verdict.halts and shell and "push" in shell.gates):
        return counted("allowed")
    if context.policy.enforce:
        streak.denials += 1
        context.note(Denial(streak.denials, "a push"))
    return EventResult(Status.COUNTED, f"{standing.summary}. {standing.next}", deny=True)


def on_reset(context: ForgeContext, reset: Reset) -> EventResult:
    state, loop = context.state, context.loop
    if not loop.standing.verdict.halts:
        return ignored("the loop is not stopped")
    if refusal := episodes.refuse_escalated(loop) or episodes.record_reason(loop, reset):
        return refusal
    state.streak.recoveries += 1
    state.reviews.recoveries += state.reviews.finding.verdict.halts
    state.streak.signatures, state.streak.files, state.reviews.asked = [], [], None
    _lift(context, f"a new approach is on record: {reset.reason}")
    return counted(f"recovered by {reset.how}")


def on_resume(context: ForgeContext, resume: Resume) -> EventResult:
    """Start every counter and clock again."""
    state = context.state
    spend.renew(context.loop)
    old, state.streak = state.streak, HeadHistory(last=state.streak.last, quiet=state.streak.quiet)
    # A person who resumes under another rule has not been shown the tampering, and so has not accepted it.
    if old.tampering and context.loop.standing.rule != "tamper":
        state.streak.tampering, state.streak.untampered = old.tampering, old.untampered
        state.streak.untampered_signature = old.untampered_signature
    state.reviews = Reviews(objectors=state.reviews.objectors, seen=state.reviews.seen)
    state.bot_comments, state.messages = {}, {}
    if head := state.head:
        head.since, head.resumed, head.idle_pushes = context.now, head.is_at_fault, 0
    _lift(context, f"{resume.person} resumed it: {resume.reason}".removesuffix(": "))
    return counted("resumed")


def on_wrong(context: ForgeContext, wrong: Wrong) -> EventResult:
    """Lift a false alarm and silence its rule. Unlike a resume, this starts no counter again."""
    loop, streak = context.loop, context.state.streak
    if (rule := loop.standing.rule) is None:
        return rejected("there is no warning, stop or escalation to call wrong")
    if spend.is_about_a_cap(loop.standing):
        return rejected(spend.NO_FALSE_ALARM)
    if rule == "max-iterations":
        return rejected("the maximum is a count and no judgement; `loopwarden extend` raises it")
    if rule == "breakage":
        context.repository.breakages = [
            each for each in context.repository.breakages if each.base != loop.branch
        ]
    loop.wrong[rule] = loop.wrong.get(rule, 0) + 1
    streak.quiet = list(dict.fromkeys([*streak.quiet, rule]))
    return counted(_lift(context, f"{wrong.person} called `{rule}` wrong: {wrong.reason}".removesuffix(": ")))


def on_extend(context: ForgeContext, extend: Extend) -> EventResult:
    if not context.is_pull:
        return ignored("a branch has no maximum")
    if refusal := episodes.refuse_extension(extend, max_heads(context)):
        return refusal
    context.state.max = extend.max
    summary = f"the maximum was raised to {extend.max}: {extend.reason}"
    if context.loop.standing.rule == "max-iterations":
        _lift(context, summary)
    return counted(shorten(summary, 300))


def on_known(context: ForgeContext, known: Known) -> EventResult:
    return episodes.record_known(context.loop, known) or counted(f"known failures: {len(context.loop.known)}")


def _lift(context: ForgeContext, summary: str) -> str:
    state = context.state
    state.earlier_finding = state.event_finding = state.reviews.finding = Finding()
    state.streak.denials = 0
    if head := state.head:
        head.finding, head.predates_recovery = Finding(), head.is_at_fault
    context.loop.standing = Finding(summary=shorten(summary, 300))
    return context.loop.standing.summary
