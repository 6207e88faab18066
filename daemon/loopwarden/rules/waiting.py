"""A check stays pending, or an agent polls something unfinished, for too long."""

from loopwarden.evidence.text import one_line
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import CALL_A_PERSON, Rule, last_output
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.forge.context import as_evidence
from loopwarden.tracking.records import PendingChecks, Polling

rule = Rule(
    "waiting",
    "What the loop waits for has not finished in time.",
    "Find out why it does not finish, and restart it or end the wait.",
)

_GIVE_UP = f"Whatever is awaited may never finish. {CALL_A_PERSON}"
_CHECK_THE_JOB = (
    "Stop waiting. A person needs to see whether the job lacks a runner or an approval, or hangs."
)


@rule.on(Polling)
def judge_polling(poll: Polling, context: RuleContext) -> Finding | None:
    minutes = (context.now - poll.since) / 60
    if minutes < context.limits.waiting_minutes:
        return None
    summary = f"{one_line(poll.call, 120)} has been polled for {minutes:.0f} minutes"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=last_output(context), next=_GIVE_UP)


@rule.on(PendingChecks)
def judge_checks(pending: PendingChecks, context: RuleContext) -> Finding | None:
    limit, head = context.limits.waiting_minutes, context.loop.head or ""
    if not (late := [name for name, since in pending.since.items() if context.now >= since + limit * 60]):
        return None
    if context.loop.forge:
        summary = f"CI has not finished on {head[:7]} after {limit:g} minutes"
        evidence = as_evidence([f"job {name}" for name in late])
        return Finding(Verdict.ESCALATE, summary=summary, evidence=evidence, next=_CHECK_THE_JOB)
    name = min(late, key=pending.since.__getitem__)
    summary = f"{name} has been pending for {(context.now - pending.since[name]) / 60:.0f} minutes"
    return Finding(
        Verdict.ESCALATE, summary=summary, evidence=(f"{name}: pending",), next=_GIVE_UP, subject=name
    )
