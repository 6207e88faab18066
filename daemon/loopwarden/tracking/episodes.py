"""Starts episodes, and lifts a verdict after progress or on a person's command."""

from loopwarden.evidence.text import clip
from loopwarden.model.episode import Episode, Stall
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext


def clear(context: RuleContext, why: str) -> None:
    loop = context.loop
    loop.activity.blocker = None
    if loop.standing.verdict is not Verdict.OK:
        loop.standing = Finding(summary=clip(why, 400), next="Go on.")


def begin_episode(context: RuleContext) -> None:
    context.loop.episode = Episode(started=context.now)
    for check in context.loop.ledger.checks:
        del check.fingerprints[:-1]


def progress(context: RuleContext, why: str, *, lifts: bool = False) -> None:
    """Lift a warning. A stop or an escalation stays, with its counters, unless ``lifts`` is set."""
    loop = context.loop
    loop.activity.stall = Stall()
    if loop.standing.verdict.halts and not lifts:
        return
    begin_episode(context)
    if not (loop.standing.rule == "tamper" and loop.ledger.tampering):
        clear(context, why)


def start_afresh(context: RuleContext, why: str) -> None:
    """Start every counter and clock again, but keep the record of what fails."""
    activity = context.loop.activity
    activity.stall, activity.pending = Stall(), {}
    activity.outages = activity.red_runs = 0
    for check in context.loop.ledger.checks:
        check.best, check.fingerprints, check.attempts = check.last, [], 0
    begin_episode(context)
    clear(context, why)
