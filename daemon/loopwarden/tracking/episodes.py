"""How episodes begin, and how progress or a person lifts a verdict."""

from loopwarden.evidence.text import clip
from loopwarden.model.episode import Episode, Stall
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.tracking.context import RuleContext


def clear(step: RuleContext, why: str) -> None:
    loop = step.loop
    loop.activity.blocker = None
    if loop.standing.verdict is not Verdict.OK:
        loop.standing = Finding(summary=clip(why, 400), next="Go on.")


def begin_episode(step: RuleContext) -> None:
    step.loop.episode = Episode(started=step.now)
    for check in step.loop.ledger.checks:
        del check.fingerprints[:-1]


def progress(step: RuleContext, why: str, *, lifts: bool = False) -> None:
    """Progress lifts a warning. A stop or an escalation stays, with its counters, unless it `lifts`."""
    loop = step.loop
    loop.activity.stall = Stall()
    if loop.standing.verdict.halts and not lifts:
        return
    begin_episode(step)
    if not (loop.standing.rule == "tamper" and loop.ledger.tampering):
        clear(step, why)


def start_afresh(step: RuleContext, why: str) -> None:
    """Every counter and clock starts again. What fails is still known."""
    activity = step.loop.activity
    activity.stall, activity.pending = Stall(), {}
    activity.outages = activity.red_runs = 0
    for check in step.loop.ledger.checks:
        check.best, check.fingerprints, check.attempts = check.last, [], 0
    begin_episode(step)
    clear(step, why)
