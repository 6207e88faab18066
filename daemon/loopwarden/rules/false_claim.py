"""A claim that checks pass, which the ledger contradicts. The notice states facts, and accuses nobody."""

from loopwarden.model.events import Claim
from loopwarden.model.finding import Finding
from loopwarden.model.outcomes import Verdict
from loopwarden.rules import advice
from loopwarden.tracking.context import RuleContext

RULE = "false-claim"
_NEXT = "Run the check. If it passes, finish; if not, fix it, or say plainly what still fails."


def judge(step: RuleContext) -> Finding | None:
    if not isinstance(step.event, Claim) or not (fact := step.update.contradiction):
        return None
    return finding(
        step, step.loop.episode.false_claims, fact, (step.event.text, *advice.what_fails(step.loop))
    )


def finding(step: RuleContext, claims: int, fact: str, evidence: tuple[str, ...]) -> Finding:
    summary = f"the work is reported as passing, but {fact}"
    if claims >= step.limits.false_claims:
        return Finding(Verdict.ESCALATE, RULE, summary, evidence, advice.CALL_A_PERSON)
    return Finding(Verdict.WARN, RULE, summary, evidence, _NEXT)


def refuses(found: Finding, standing: Verdict) -> bool:
    """An escalated agent has been told to stop, so it must be let go."""
    return found.rule == RULE and Verdict.ESCALATE not in (found.verdict, standing)
