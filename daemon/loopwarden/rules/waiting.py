"""Polling something unfinished, or a pending check, is waiting and not looping, until the deadline."""

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.worktree.clocks import pending_due

RULE = "waiting"
_NEXT = f"Whatever is awaited may never finish. {advice.CALL_A_PERSON}"


def judge(step: RuleContext) -> Finding | None:
    poll, call, pending = step.loop.episode.poll, step.update.polled, step.loop.activity.pending
    if poll and call and step.now - poll.since >= step.limits.waiting_minutes * 60:
        summary = f"{one_line(call, 120)} has been polled for {(step.now - poll.since) / 60:.0f} minutes"
        return Finding(Verdict.ESCALATE, RULE, summary, advice.what_was_shown(step), _NEXT)
    if (due := pending_due(step)) is None or step.now < due or step.loop.standing.verdict is Verdict.ESCALATE:
        return None
    name = min(pending, key=pending.__getitem__)
    summary = f"{name} has been pending for {(step.now - pending[name]) / 60:.0f} minutes"
    return Finding(Verdict.ESCALATE, RULE, summary, (f"{name}: pending",), _NEXT, subject=name)
