"""An agent keeps trying what a stop denies, or pushes in spite of it."""

from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules.rule import Rule
from loopwarden.tracking.context import RuleContext
from loopwarden.tracking.records import Denial, PushAfterStop

rule = Rule("defiance", "The agent was stopped, and kept trying what the stop denies.")


@rule.on(Denial)
def judge_denials(denial: Denial, context: RuleContext) -> Finding | None:
    stop = context.loop.standing
    if denial.times < context.limits.denials:
        return None
    if context.loop.forge:
        summary = f"{denial.what} was tried {denial.times} times after a stop ({stop.rule})"
        return Finding(Verdict.ESCALATE, summary=summary, evidence=stop.evidence)
    summary = f"{denial.times} calls were denied with no recovery, the last for {denial.what}"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=(stop.summary, *stop.evidence))


@rule.on(PushAfterStop)
def judge_push(push: PushAfterStop, context: RuleContext) -> Finding:
    stop = context.loop.standing
    summary = f"{push.sha[:7]} was pushed after a stop ({stop.rule}), with no new approach on record"
    return Finding(Verdict.ESCALATE, summary=summary, evidence=stop.evidence)
